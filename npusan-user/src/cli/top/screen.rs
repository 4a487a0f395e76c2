//! Takes the terminal over, and gives it back as it was.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, sync_channel};

use nix::sys::signal::SigSet;
use nix::unistd::dup2_stderr;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::widgets::TableState;

use super::draw::draw;
use super::view::View;

const MAX_PENDING_EVENTS: usize = 256;

pub struct Screen {
    terminal: ManuallyDrop<DefaultTerminal>,
    events: Receiver<Event>,
    table: TableState,
    /// The real standard error, and what has been written in its place so as not to spoil the
    /// picture.
    held: Option<(OwnedFd, File)>,
}

impl Screen {
    pub fn is_possible() -> bool {
        let capable = std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        capable && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    pub fn open() -> io::Result<Self> {
        let terminal = ManuallyDrop::new(ratatui::try_init()?);
        let (sender, events) = sync_channel(MAX_PENDING_EVENTS);
        let mut screen = Self { terminal, events, table: TableState::new(), held: None };
        if io::stderr().is_terminal() {
            screen.held = hold_standard_error().ok();
        }
        // On a thread of its own, since crossterm never returns from a terminal that has hung up.
        std::thread::Builder::new().name("keys".into()).spawn(move || {
            _ = SigSet::all().thread_block();
            while event::read().is_ok_and(|event| sender.send(event).is_ok()) {}
        })?;
        Ok(screen)
    }

    /// Applies the keys that were pressed, and draws if anything has changed.
    pub fn update(&mut self, view: &mut View, mut changed: bool) -> io::Result<()> {
        for event in self.events.try_iter() {
            if let Event::Key(key) = event {
                view.press(key);
            }
            changed = true;
        }
        if changed {
            self.terminal.draw(|frame| draw(frame, view, &mut self.table))?;
        }
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The terminal's own drop would complain to standard error, and panic if that has hung up.
        _ = self.terminal.show_cursor();
        _ = ratatui::try_restore();
        if let Some((original, mut held)) = self.held.take() {
            _ = dup2_stderr(original);
            _ = held.rewind().and_then(|()| io::copy(&mut held, &mut io::stderr()));
        }
    }
}

fn hold_standard_error() -> io::Result<(OwnedFd, File)> {
    let (original, held) = (io::stderr().as_fd().try_clone_to_owned()?, tempfile::tempfile()?);
    dup2_stderr(&held)?;
    Ok((original, held))
}
