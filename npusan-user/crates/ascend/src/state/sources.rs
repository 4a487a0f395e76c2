//! The memory that a thread's latest call is about to upload. It is kept until its digests are made.

/// Bytes that lie in a row at an address.
pub type Run = (u64, Vec<u8>);

#[derive(Default)]
pub struct UploadBytes {
    /// The time of the call, which each of its records bears.
    call: u64,
    runs: Vec<Run>,
}

impl UploadBytes {
    pub fn add(&mut self, call: u64, address: u64, data: &[u8]) {
        if std::mem::replace(&mut self.call, call) != call {
            self.runs.clear();
        }
        match self.runs.last_mut() {
            Some((start, bytes)) if start.wrapping_add(bytes.len() as u64) == address => {
                bytes.extend_from_slice(data);
            }
            _ => self.runs.push((address, data.to_vec())),
        }
    }

    /// What was sent for the call that was made at that time.
    pub fn take(&mut self, call: u64) -> Vec<Run> {
        let runs = std::mem::take(&mut self.runs);
        if self.call == call { runs } else { Vec::new() }
    }
}
