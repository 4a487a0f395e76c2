//! An access in a few words, as the trace and the timeline show it.

use std::fmt;

use npusan_activity::{Access, Extent, Mode};

/// An access, which is displayed as in `write float32[4, 8] 0x12c0c0000000`.
pub struct Described<'a>(pub &'a Access);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Access { mode, extent, region } = self.0;
        f.write_str(match mode {
            Mode::Read => "read ",
            Mode::Write => "write ",
            Mode::Unknown => "use ",
        })?;
        match (extent, region.dtype.name()) {
            (Extent::Pointer | Extent::ToEnd, _) => {}
            (_, None) => write!(f, "{} bytes ", region.hull().len)?,
            (_, Some(dtype)) => {
                write!(f, "{dtype}")?;
                f.debug_list().entries(region.dims.iter().map(|dim| dim.size)).finish()?;
                f.write_str(" ")?;
            }
        }
        write!(f, "{:#x}", region.start)
    }
}
