//! A process that the self-test starts, and follows by what it prints on standard error.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use npusan_activity::limit;

limit!(PATIENCE = "self-test step": 600, "seconds for one step of `doctor --self-test`",
    Refuses("The step fails"));
limit!(LOG_LINES = "self-test log": 2000, "lines that `doctor --self-test` keeps of one process",
    Detail("The earliest are left out"));

/// The process is killed if it is still running when this is dropped.
pub struct Child {
    process: process::Child,
    output: File,
    lines: Receiver<String>,
    log: Vec<String>,
}

impl Child {
    pub fn start(command: &mut Command) -> Result<Self> {
        let output = tempfile::tempfile().context("cannot make a temporary file")?;
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(Stdio::piped());
        let program = command.get_program().to_string_lossy().into_owned();
        let mut process = command.spawn().with_context(|| format!("cannot start {program}"))?;
        let errors = BufReader::new(process.stderr.take().context("no pipe was made")?);
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = errors.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self { process, output, lines, log: Vec::new() })
    }

    /// Starts the command as the user who ran sudo, and in that user's environment.
    pub fn start_as_user(command: &mut Command) -> Result<Self> {
        command.env_clear().envs(npusan_trace::target::users_environment());
        if let Some(credentials) = npusan_files::user::User::invoking().credentials() {
            // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
            unsafe { command.pre_exec(|| Ok(credentials.assume_in_process()?)) };
        }
        Self::start(command)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Waits for a line that starts with `prefix`, and gives the rest of it.
    pub fn expect(&mut self, prefix: &str) -> Result<String> {
        let deadline = deadline();
        while let Some(line) = self.next_line(deadline)? {
            if let Some(rest) = line.strip_prefix(prefix) {
                return Ok(rest.to_owned());
            }
        }
        let is_cause = |line: &&String| line.contains("Error") || line.contains("error:");
        let cause = self.log.iter().find(is_cause).or(self.log.last());
        bail!("it ended early: {}", cause.map_or("it printed nothing", String::as_str))
    }

    pub fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.process.stdin.as_mut().context("its input is closed")?;
        writeln!(input, "{line}").context("it no longer reads its input")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid().cast_signed()), signal)?)
    }

    /// Closes its input and waits for its end. Gives its status and its standard output.
    pub fn finish(&mut self) -> Result<(ExitStatus, String)> {
        self.process.stdin = None;
        let deadline = deadline();
        // A helper process of CANN's may outlive it and keep the pipe open.
        let status = loop {
            match self.process.try_wait()? {
                Some(status) => break status,
                None if Instant::now() > deadline => bail!("it did not end in time"),
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        };
        let last_words = Instant::now() + Duration::from_secs(1);
        while let Ok(Some(_)) = self.next_line(last_words) {}
        self.output.rewind()?;
        Ok((status, std::io::read_to_string(&self.output)?))
    }

    /// Gives what the child has printed on standard error so far.
    pub fn log(&self) -> &[String] {
        &self.log
    }

    /// Gives `None` once the pipe has closed.
    fn next_line(&mut self, deadline: Instant) -> Result<Option<String>> {
        let line = match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Ok(line) => line,
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => bail!("it gave no answer in {} s", PATIENCE.size),
        };
        if LOG_LINES.is_reached(self.log.len()) {
            self.log.remove(0);
        }
        self.log.push(line.clone());
        Ok(Some(line))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(PATIENCE.size as u64)
}
