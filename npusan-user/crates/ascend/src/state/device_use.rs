//! Whether a process has begun to use the device, and whether that was seen.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceUse {
    #[default]
    NotSeen,
    /// It has set a device up before it was seen to use any stream.
    Begun,
    /// It has used a stream of a device that it must have set up before it was watched.
    Older,
}

impl DeviceUse {
    /// Only the first sign of use counts, since each new thread sets the device again.
    pub fn note(&mut self, sign: Self) {
        if *self == Self::NotSeen {
            *self = sign;
        }
    }
}
