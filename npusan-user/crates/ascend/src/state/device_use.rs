//! Whether a process has begun to use the device, and whether that was seen.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceUse {
    #[default]
    NotSeen,
    /// It has set a device up before any of its launches was seen.
    Begun,
    /// It has launched work on a device that it must have set up before it was watched.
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
