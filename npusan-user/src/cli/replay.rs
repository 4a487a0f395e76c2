//! `npusan replay`: the same analysis, from a recording. It needs no root and no target.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use npusan_activity::Sink;
use npusan_activity::recording::{Ending, Reader};
use npusan_files::user::User;

use super::outputs::Outputs;
use crate::live::notice;

#[derive(clap::Args)]
pub struct Args {
    /// A file that --record wrote; `-` is standard input
    file: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(Args { file, mut outputs }: Args) -> Result<ExitCode> {
    let is_stdin = file.as_os_str() == "-";
    let path = if is_stdin { "/dev/stdin".into() } else { file };
    let cannot = || format!("cannot replay {}", path.display());
    let file = if is_stdin { File::open(&path) } else { User::invoking().open(&path) };
    let mut reader = Reader::new(file.with_context(cannot)?).with_context(cannot)?;
    outputs.latency_only |= reader.contents().latency_only;
    let mut analysis = outputs.open(vec![("the recording", path.clone())])?;
    let mut count = 0u64;
    let ending = loop {
        let feed = |activity: &_| {
            count += 1;
            analysis.activity(activity);
        };
        if let Some(ending) = reader.next_block(feed).transpose() {
            break ending;
        }
        // A recording has an end, so the exit code is worth reaching even if nobody reads on.
        _ = analysis.tick();
    };
    log::info!("replayed {count} activities");
    if !matches!(ending, Ok(Ending::Whole)) {
        analysis.cut_short();
    }
    if let Ok(Ending::CutAt(offset)) = ending {
        let path = path.display();
        notice(format_args!("{path} is cut short; replayed up to byte {offset}"));
    }
    // What came before any damage is sound, and is reported.
    let verdict = analysis.finish();
    ending.with_context(cannot)?;
    Ok(verdict?.exit_code().into())
}
