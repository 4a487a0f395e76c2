//! The output files while a run lasts. One that fails is closed, and the others carry on.

use std::io::{self, ErrorKind};

use anyhow::{Context, Result};
use npusan_activity::{Activity, Catalog, Needs, ProcessId};

use crate::outputs::{Bytes, Format, Holds, Writer};
use crate::{Finding, Report};

pub struct Output {
    /// Messages call the output by this name, which is a path or "standard output".
    pub name: String,
    pub writer: Bytes,
}

/// The outputs that were asked for.
#[derive(Default)]
pub struct Destinations(Vec<(&'static Format, Output)>);

impl Destinations {
    pub(super) fn show_annotations(&self) -> bool {
        let mut contents = self.0.iter().map(|(format, _)| format.holds);
        contents.any(|holds| matches!(holds, Holds::Annotations | Holds::Recording))
    }
}

impl FromIterator<(&'static Format, Output)> for Destinations {
    fn from_iter<I: IntoIterator<Item = (&'static Format, Output)>>(outputs: I) -> Self {
        Self(outputs.into_iter().collect())
    }
}

pub struct Files {
    /// The outputs that have not failed, each with its name.
    open: Vec<(String, Box<dyn Writer>)>,
    troubles: Troubles,
}

#[derive(Default)]
struct Troubles {
    errors: Vec<String>,
    told: usize,
    lost_a_reader: bool,
}

impl Files {
    pub fn new(to: Destinations, needs: Needs) -> Result<Self> {
        let start = |(format, Output { name, writer }): (&Format, Output)| {
            let writer =
                (format.start)(writer, needs).with_context(|| format!("cannot write {name}"))?;
            Ok((name, writer))
        };
        let open = to.0.into_iter().map(start).collect::<Result<_>>()?;
        Ok(Self { open, troubles: Troubles::default() })
    }

    #[inline]
    pub fn record(&mut self, activity: &Activity) {
        self.each(|writer| writer.raw_activity(activity));
    }

    #[inline]
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        self.open.iter_mut().for_each(|(_, writer)| writer.activity(activity, catalog));
    }

    pub fn finding(&mut self, finding: &Finding, process: ProcessId) {
        self.each(|writer| writer.finding(finding, process));
    }

    /// Gives the errors that are new since the last tick.
    pub fn tick(&mut self) -> &[String] {
        self.each(|writer| writer.tick());
        let Troubles { errors, told, .. } = &mut self.troubles;
        &errors[std::mem::replace(told, errors.len())..]
    }

    pub fn lost_a_reader(&self) -> bool {
        self.troubles.lost_a_reader
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Gives every error of the whole run.
    pub fn finish(mut self, report: &Report) -> Vec<String> {
        for (name, writer) in self.open {
            self.troubles.note(&name, writer.finish(report));
        }
        self.troubles.errors
    }

    #[inline]
    fn each(&mut self, write: impl Fn(&mut dyn Writer) -> io::Result<()>) {
        self.open.retain_mut(|(name, writer)| self.troubles.note(name, write(&mut **writer)));
    }
}

impl Troubles {
    /// Tells whether the output is still good.
    #[inline]
    fn note(&mut self, name: &str, outcome: io::Result<()>) -> bool {
        match outcome {
            Ok(()) => return true,
            // A reader that has had enough, such as `head`, is no failure of npusan's.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.lost_a_reader = true,
            Err(error) => self.errors.push(format!("cannot write {name}: {error}")),
        }
        false
    }
}
