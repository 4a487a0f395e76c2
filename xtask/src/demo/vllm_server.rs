//! vLLM's server is under load, and npusan finds the two bugs that it was released with.

use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};

use super::{FINDINGS, attach};
use crate::{shell, vllm};

pub fn run(npusan: &Path) -> Result<()> {
    let log = shell::target().join("demo-vllm.log");
    let mut driver = Driver::start(&log)?;
    shell::progress(format!(
        "starting `vllm serve` with a small mixture of experts on two simulated NPUs; \
         its log is in {}",
        log.display()
    ));
    let server = driver.expect("ready")?.parse()?;

    shell::progress("three clients are sending it requests");
    driver.ask("load")?;
    let status = attach(npusan, server, &["--children"])?;
    ensure!(status == Some(FINDINGS), "npusan did not report the server's bugs");

    shell::progress("adding the two `record_stream` calls that npusan suggested to the workers");
    driver.ask("edit fix_sampler fix_token_copy")?;
    let status = attach(npusan, server, &["--children"])?;
    ensure!(status == Some(0), "npusan does not call the fixed server clean");

    driver.finish()?;
    shell::progress("the fixed server is clean, and it answered every request");
    Ok(())
}

/// tests/vllm/server.py, which runs the server and its clients. It stops them when its input
/// closes, as that does when this is dropped.
struct Driver {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Driver {
    fn start(log: &Path) -> Result<Self> {
        let mut python = vllm::command("python")?;
        python.arg(vllm::files().join("server.py")).args(["moe", "eager"]);
        python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(log)?);
        let mut process = python.spawn().context("cannot start the server")?;
        let output = BufReader::new(process.stdout.take().context("no output")?).lines();
        Ok(Self { process, output })
    }

    /// Reads up to a line that starts with `word`, and gives the rest of that line.
    fn expect(&mut self, word: &str) -> Result<String> {
        let mut lines = self.output.by_ref().map_while(Result::ok);
        let rest = lines.find_map(|line| Some(line.strip_prefix(word)?.trim().to_owned()));
        rest.context("the server ended; its log says why")
    }

    fn ask(&mut self, command: &str) -> Result<()> {
        writeln!(self.process.stdin.as_ref().context("no input")?, "{command}")?;
        self.expect("done").map(drop)
    }

    fn finish(mut self) -> Result<()> {
        ensure!(self.process.wait()?.success(), "a request failed; the server's log says why");
        Ok(())
    }
}
