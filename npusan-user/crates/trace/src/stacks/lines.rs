//! A code object's line table, in each of the three formats that CPython has had since 3.9.

/// Runs of instructions, in order: where each ends, in bytes, and its line, or 0.
#[derive(Debug, Default)]
pub struct Lines(Vec<(u32, u32)>);

impl Lines {
    pub fn decode(minor: u8, first_line: u32, table: &[u8]) -> Self {
        let mut lines = Self::default();
        match minor {
            ..=9 => lines.decode_lnotab(first_line, table),
            10 => lines.decode_ranges(first_line, table),
            _ => lines.decode_locations(first_line, table),
        }
        lines.0.shrink_to_fit();
        lines
    }

    /// The line of the instruction at a byte offset, or 0.
    pub fn at(&self, offset: u32) -> u32 {
        let run = self.0.partition_point(|&(end, _)| end <= offset);
        self.0.get(run).map_or(0, |&(_, line)| line)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn push(&mut self, bytes: u32, line: u32) {
        let end = self.0.last().map_or(0, |&(end, _)| end).saturating_add(bytes);
        match self.0.last_mut() {
            Some(last) if last.1 == line => last.0 = end,
            _ => self.0.push((end, line)),
        }
    }

    /// 3.9: the length of a run, then how far the line moves after it. The last run has no end.
    fn decode_lnotab(&mut self, mut line: u32, table: &[u8]) {
        for &[bytes, step] in table.as_chunks().0 {
            self.push(bytes.into(), line);
            line = line.wrapping_add_signed((step as i8).into());
        }
        self.push(u32::MAX, line);
    }

    /// 3.10: the length of a run, and how far the line moves before it.
    fn decode_ranges(&mut self, mut line: u32, table: &[u8]) {
        for &[bytes, step] in table.as_chunks().0 {
            if step as i8 == i8::MIN {
                self.push(bytes.into(), 0);
            } else {
                line = line.wrapping_add_signed((step as i8).into());
                self.push(bytes.into(), line);
            }
        }
    }

    /// From 3.11: an entry starts with the only byte whose top bit is set, which holds its form
    /// and its length in two-byte units. Columns follow, which are of no use here.
    fn decode_locations(&mut self, mut line: u32, table: &[u8]) {
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (form, bytes) = (entry[0] >> 3 & 15, 2 * (u32::from(entry[0] & 7) + 1));
            line = line.wrapping_add_signed(match form {
                10..=12 => i32::from(form - 10),
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            self.push(bytes, if form == 15 { 0 } else { line });
        }
    }
}

/// Six bits a byte, low ones first, with the sign in the lowest.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    let size = (value >> 1) as i32;
    if value & 1 == 1 { -size } else { size }
}
