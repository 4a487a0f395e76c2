//! The two ends of a copy, and which of them the device touches after the call has returned.

use npusan_activity::{Access, Accesses, Dim, Dtype, Extent, Mode, Region, Span};
use npusan_trace::capture::Hit;

use crate::operands::Work;
use crate::state::host_buffers::Direction;
use crate::state::memory::AddressSpace;

// These are the values of `aclrtMemcpyKind`.
pub const UPLOAD: u32 = 1;
pub const DOWNLOAD: u32 = 2;
pub const DEVICE_TO_DEVICE: u32 = 3;
pub const BY_ADDRESS: u32 = 4;

pub struct Memcpy {
    to: Region,
    from: Region,
    kind: u32,
}

impl Memcpy {
    pub fn plain(to: u64, from: u64, len: u64, kind: u32) -> Self {
        let bytes = |start| Region::bytes(Span { start, len });
        Self { to: bytes(to), from: bytes(from), kind }
    }

    pub fn linear(call: &Hit) -> Self {
        Self::plain(call.arg(0), call.arg(2), call.arg(3), call.arg32(4))
    }

    pub fn pitched(call: &Hit) -> Self {
        let rows = |start, stride| {
            let dims = [Dim { size: call.arg(5), stride }, Dim { size: call.arg(4), stride: 1 }];
            Region { start, item_size: 1, dtype: Dtype::Unknown, dims: dims.into_iter().collect() }
        };
        Self {
            to: rows(call.arg(0), call.arg(1)),
            from: rows(call.arg(2), call.arg(3)),
            kind: call.arg32(6),
        }
    }

    pub fn source(&self) -> Span {
        self.from.hull()
    }

    pub fn source_rows(&self) -> impl Iterator<Item = Span> {
        rows(&self.from)
    }

    /// The first row of its end on the host, if that is known to be pinned.
    pub fn pinned_end(&self, memory: AddressSpace) -> Option<(Span, Direction)> {
        let (end, direction) = match self.is_upload(memory) {
            true => (&self.from, Direction::Upload),
            false => (self.host_destination(memory).and(Some(&self.to))?, Direction::Download),
        };
        let is_pinned = memory.is_pinned(end.start)? && !memory.is_device_memory(end.start);
        Some((rows(end).next().filter(|_| is_pinned)?, direction))
    }

    pub fn is_upload(&self, memory: AddressSpace) -> bool {
        match self.kind {
            UPLOAD => true,
            DOWNLOAD | DEVICE_TO_DEVICE => false,
            _ => {
                memory.is_device_memory(self.to.start) && !memory.is_device_memory(self.from.start)
            }
        }
    }

    pub fn destination(&self) -> u64 {
        self.to.start
    }

    pub fn is_download(&self) -> bool {
        self.kind == DOWNLOAD
    }

    pub fn bytes(&self) -> u64 {
        self.from.dims.iter().fold(1, |bytes, dim| bytes.saturating_mul(dim.size))
    }

    /// Pageable memory is left out: the call is done with it, and it changes hands unseen.
    pub fn accesses(&self, memory: AddressSpace) -> Accesses {
        let ends = [(Mode::Read, &self.from), (Mode::Write, &self.to)].into_iter();
        ends.filter(|(_, end)| self.to != self.from && memory.is_pinned(end.start) != Some(false))
            .map(|(mode, end)| exact(mode, end.clone()))
            .collect()
    }

    pub fn work(&self, memory: AddressSpace) -> Work {
        let host_destinations = Vec::from_iter(self.host_destination(memory));
        Work {
            accesses: self.accesses(memory),
            bytes: self.bytes(),
            host_destinations,
            ..Work::default()
        }
    }

    pub fn host_destination(&self, memory: AddressSpace) -> Option<Span> {
        let is_host = match self.kind {
            UPLOAD | DEVICE_TO_DEVICE => false,
            DOWNLOAD => true,
            _ => !memory.is_device_memory(self.to.start),
        };
        (is_host && memory.is_pinned(self.to.start) != Some(false)).then(|| self.to.hull())
    }

    /// Whether its host memory is pinned, as it must be for the copy to be asynchronous.
    pub fn is_asynchronous(&self, memory: AddressSpace) -> Option<bool> {
        let (to, from) = (self.to.start, self.from.start);
        match self.kind {
            UPLOAD => memory.is_pinned(from),
            DOWNLOAD => memory.is_pinned(to),
            DEVICE_TO_DEVICE => Some(true),
            _ => Some(memory.is_pinned(to)? && memory.is_pinned(from)?),
        }
    }
}

/// An end of a plain copy is one row.
fn rows(end: &Region) -> impl Iterator<Item = Span> {
    let (Dim { size: count, stride: pitch }, len) = match end.dims[..] {
        [rows, row] => (rows, row.size),
        _ => (Dim { size: 1, stride: 0 }, end.hull().len),
    };
    (0..count).map(move |row| Span { start: end.start.wrapping_add(row.wrapping_mul(pitch)), len })
}

pub fn exact(mode: Mode, region: Region) -> Access {
    Access { mode, extent: Extent::Exact, region }
}
