//! Lets a program that was built with AddressSanitizer or LeakSanitizer work under `run`.
//!
//! Its leak check runs at exit and stops the program's threads with ptrace, which fails while npusan
//! follows them. So such a program is held once more, as it enters `exit`, and is let go there.

use std::ops::Range;

use npusan_ascend::{Point, Purpose};

use super::libraries::Loaded;

const LEAK_CHECKER_MARK: &str = "__lsan_do_leak_check";
const LIBC_MARK: &str = "__libc_start_main";

pub struct ExitProbe {
    pub point: Point,
    /// The addresses of `exit`.
    code: Range<u64>,
}

impl ExitProbe {
    /// Gives `None` unless the process has a leak checker, and `points` can hold it in its loader.
    pub fn find(modules: &[Loaded], points: &[Point]) -> Option<Self> {
        let loader = points.iter().find(|point| point.purpose == Purpose::Loader)?;
        let defines =
            |name| modules.iter().position(|it| it.opened.library.elf.function(name).is_some());
        let module = defines(LEAK_CHECKER_MARK).and_then(|_| defines(LIBC_MARK))?;
        let exit = modules[module].opened.library.elf.function("exit")?;
        let start = modules[module].module.address_of(exit.offset)?;
        let code = start..start.saturating_add(exit.size);
        Some(Self { point: Point { module, offset: exit.offset, ..*loader }, code })
    }

    pub fn covers(&self, address: u64) -> bool {
        self.code.contains(&address)
    }
}
