//! The files that a run can write. To add one, write a module that submits a [`Format`], and name
//! the module here. Its option, its checks and its handling of failures follow from that.

mod gen_suppressions;
mod hdr_log;
mod html;
mod json;
mod json_lines;
mod record;
mod sarif;
mod timeline;

use std::io::{self, Write};

use npusan_activity::{Activity, Catalog, Needs, ProcessId};

use crate::{Finding, Report};

pub type Bytes = Box<dyn Write + Send>;

pub struct Format {
    /// The option that asks for it, without its dashes.
    pub option: &'static str,
    pub help: &'static str,
    pub holds: Holds,
    /// Starts to write it, for a run that observes what `Needs` says.
    pub(crate) start: fn(Bytes, Needs) -> io::Result<Box<dyn Writer>>,
}

inventory::collect!(Format);

/// What an output is made from, which decides what a run must observe for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    /// Whatever the run observes anyway.
    Results,
    /// Findings alone, so it makes no sense in a run that checks nothing.
    Findings,
    /// The program's annotations too.
    Annotations,
    /// Everything, in a binary form that is not fit for a terminal.
    Recording,
}

impl Format {
    /// Every format, in the order of their options.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<Self>.into_iter().collect();
        all.sort_by_key(|format| format.option);
        all
    }

    pub fn named(option: &str) -> Option<&'static Self> {
        Self::all().into_iter().find(|format| format.option == option)
    }
}

/// One output while a run lasts. After an error it is dropped, and the others carry on.
pub(crate) trait Writer: Send {
    /// Takes each activity as it came, with the target's text not yet made harmless.
    fn raw_activity(&mut self, _: &Activity) -> io::Result<()> {
        Ok(())
    }

    fn activity(&mut self, _: &Activity, _: &Catalog) {}

    /// Takes each finding and warning when it is first seen.
    fn finding(&mut self, _: &Finding, _: ProcessId) -> io::Result<()> {
        Ok(())
    }

    /// Is called about ten times a second.
    fn tick(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, report: &Report) -> io::Result<()>;
}

/// The writer of an output that is made from the final report alone.
fn from_report(
    mut file: Bytes,
    write: fn(&Report, &mut Bytes) -> io::Result<()>,
) -> io::Result<Box<dyn Writer>> {
    struct AtEnd<F>(F);

    impl<F: FnOnce(&Report) -> io::Result<()> + Send> Writer for AtEnd<F> {
        fn finish(self: Box<Self>, report: &Report) -> io::Result<()> {
            self.0(report)
        }
    }

    Ok(Box::new(AtEnd(move |report: &Report| write(report, &mut file))))
}
