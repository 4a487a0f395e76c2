//! Takes the terminal over, and gives it back as it was.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::panic;
use std::sync::mpsc::{Receiver, sync_channel};

use nix::sys::signal::SigSet;
use npusan_files::spool::SpooledFile;
use npusan_files::stdio::{self, HeldMessages, Messages};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::widgets::TableState;

use super::draw::draw;
use super::view::View;

const KEY_QUEUE_LENGTH: usize = 256;

pub struct Screen {
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<SpooledFile>>>>,
    events: Receiver<Event>,
    table: TableState,
    /// Messages would spoil the picture, so they wait until it is gone.
    _held: Option<HeldMessages>,
}

impl Screen {
    pub fn is_possible() -> bool {
        let capable = std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        capable && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    pub fn open() -> io::Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::new(stdio::standard_output()?));
        let terminal = ManuallyDrop::new(Terminal::new(backend)?);
        let (sender, events) = sync_channel(KEY_QUEUE_LENGTH);
        let _held = io::stderr().is_terminal().then(HeldMessages::begin);
        panic::set_hook(Box::new(|panic| _ = writeln!(Messages, "{panic}")));
        let mut screen = Self { terminal, events, table: TableState::new(), _held };
        terminal::enable_raw_mode()?;
        execute!(screen.terminal.backend_mut(), EnterAlternateScreen)?;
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
        _ = terminal::disable_raw_mode();
        _ = execute!(self.terminal.backend_mut(), LeaveAlternateScreen);
    }
}
