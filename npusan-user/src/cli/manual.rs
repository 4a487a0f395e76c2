//! `npusan manual`, a hidden command that writes the man pages and shell completions for packages.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap_complete::Shell;

/// Each shell's file, where that shell looks for it.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "npusan"),
    (Shell::Fish, "fish/vendor_completions.d", "npusan.fish"),
    (Shell::Zsh, "zsh/site-functions", "_npusan"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The directory to fill, such as /usr/local/share
    share: PathBuf,
}

pub fn run(args: Args, npusan: clap::Command) -> Result<ExitCode> {
    let directory = |name: &str| {
        let path = args.share.join(name);
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        anyhow::Ok(path)
    };
    clap_mangen::generate_to(npusan.clone(), directory("man/man1")?)
        .context("cannot write the man pages")?;
    // The generators would offer hidden commands too.
    let shown = npusan.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut npusan =
        clap::Command::new("npusan").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    for (shell, place, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut npusan, "npusan", &mut script);
        let path = directory(place)?.join(file);
        fs::write(&path, script).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
