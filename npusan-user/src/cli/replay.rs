//! `npusan replay`: the same analysis, from recordings. It needs no root and no target.

use std::fs::File;
use std::io::{Read, stdin};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::error::ErrorKind;
use npusan_activity::recording::{self, Ending, Merger, Reader};
use npusan_activity::{Activity, Blindness, Check, Kind, Sink, relay};
use npusan_files::user::User;
use npusan_report::analysis::Analysis;

use super::outputs::Outputs;
use crate::live::notice;

const NO_OPERATORS: &str = "a recording cannot be judged with other --operators: it holds the memory \
    that each launch touched, and not the raw arguments that an operators file describes. \
    Give --operators to the `attach` or `run` that records\n";

#[derive(clap::Args)]
pub struct Args {
    /// Files that --record wrote, such as one from each node; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[arg(long, value_name = "FILE", hide = true)]
    operators: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(Args { files, operators, mut outputs }: Args) -> Result<ExitCode> {
    if operators.is_some() {
        clap::Error::raw(ErrorKind::ArgumentConflict, NO_OPERATORS).exit();
    }
    if let Some(twice) = files.iter().enumerate().find(|(at, file)| files[..*at].contains(file)) {
        bail!("{} is given twice", twice.1.display());
    }
    let open = |file: &PathBuf| {
        let (path, file) = open_input(file);
        Recording::new(path, file)
    };
    let recordings = files.iter().map(open).collect::<Result<Vec<_>>>()?;
    outputs.latency_only |= recordings.iter().all(Recording::is_latency_only);
    let inputs = recordings.iter().map(|recording| ("the recording", recording.path.clone()));
    let mut analysis = outputs.open(inputs.collect())?;
    let mut merger = (recordings.len() > 1).then(Merger::default);
    let replay = |recording: Recording<_>| recording.replay(&mut analysis, merger.as_mut());
    let endings: Vec<_> = recordings.into_iter().map(replay).collect();
    // What came before any damage is sound, and is reported.
    let verdict = analysis.finish();
    endings.into_iter().collect::<Result<()>>()?;
    Ok(verdict?.exit_code().into())
}

/// Gives the path by which messages name the file too.
pub fn open_input(file: &Path) -> (PathBuf, std::io::Result<File>) {
    match file.as_os_str() == "-" {
        true => ("/dev/stdin".into(), stdin().as_fd().try_clone_to_owned().map(File::from)),
        false => (file.to_owned(), User::invoking().open(file)),
    }
}

pub struct Recording<R: Read> {
    path: PathBuf,
    reader: Reader<R>,
}

impl<R: Read + Send> Recording<R> {
    pub fn new(path: PathBuf, source: std::io::Result<R>) -> Result<Self> {
        let cannot = || format!("cannot replay {}", path.display());
        let reader = Reader::new(source.with_context(cannot)?).with_context(cannot)?;
        Ok(Self { path, reader })
    }

    pub fn is_latency_only(&self) -> bool {
        self.reader.contents().latency_only
    }

    /// Feeds all of it to `analysis`. One of several recordings passes through their `merger`.
    pub fn replay(mut self, analysis: &mut Analysis, merger: Option<&mut Merger>) -> Result<()> {
        let lacks_checks = self.is_latency_only() && analysis.needs().checks;
        let ending = relay::run(analysis, |sink| self.read(sink, merger, lacks_checks))?;
        let path = self.path.display();
        if !matches!(ending, Ok(Ending::Whole)) {
            analysis.cut_short();
        }
        if let Ending::CutAt(offset) = ending.with_context(|| format!("cannot replay {path}"))? {
            notice(format_args!("{path} is cut short; replayed up to byte {offset}"));
        }
        Ok(())
    }

    fn read(
        &mut self,
        sink: &mut dyn Sink,
        mut merger: Option<&mut Merger>,
        lacks_checks: bool,
    ) -> Result<Ending, recording::Error> {
        merger.iter_mut().for_each(|merger| merger.next_recording());
        let mut count = 0u64;
        loop {
            let feed = |activity: Activity| {
                count += 1;
                let Some(merger) = &mut merger else { return sink.take(activity) };
                let Some(merged) = merger.merge(&activity) else { return };
                sink.activity(&merged);
                if lacks_checks && matches!(merged.kind, Kind::Process(_)) {
                    sink.activity(&Activity { kind: unchecked(), ..merged });
                }
            };
            if let Some(ending) = self.reader.next_block(feed).transpose() {
                log::info!("replayed {count} activities");
                return ending;
            }
            // A recording has an end, so the exit code is worth reaching even if nobody reads on.
            _ = sink.tick();
        }
    }
}

fn unchecked() -> Kind {
    let why = "it was recorded with --latency-only".to_owned();
    Kind::Blind(Box::new(Blindness { check: Check::Races, off: true, why }))
}
