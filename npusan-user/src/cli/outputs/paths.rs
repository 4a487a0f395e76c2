//! The option of each output format, and the paths that were given to them.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, Command, value_parser};
use npusan_report::outputs::{Format, Holds};

#[derive(Clone, Default)]
pub struct Paths(Vec<(&'static Format, PathBuf)>);

impl Paths {
    pub fn iter(&self) -> impl Iterator<Item = (&'static Format, &Path)> {
        self.0.iter().map(|(format, path)| (*format, path.as_path()))
    }

    /// Adds an output, unless its option was given.
    pub fn set_default(&mut self, option: &str, path: &str) {
        let absent = self.iter().all(|(format, _)| format.option != option);
        self.0.extend(Format::named(option).filter(|_| absent).map(|format| (format, path.into())));
    }
}

impl clap::Args for Paths {
    fn augment_args(command: Command) -> Command {
        command.args(Format::all().into_iter().map(|format| {
            Arg::new(format.option)
                .long(format.option)
                .help(format.help)
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf))
                .conflicts_with_all((format.holds == Holds::Findings).then_some("latency_only"))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Paths {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |format: &'static Format| Some((format, matches.get_one(format.option).cloned()?));
        Ok(Self(Format::all().into_iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
