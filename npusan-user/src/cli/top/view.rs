//! What the user has chosen to look at, and how keys change that.

use clap::ValueEnum;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::model::Snapshot;
use super::table::{Entry, Identity, Sort, arrange};

const PAGE_ROWS: isize = 10;
const FILTER_FIELD_BYTES: usize = 200;

/// What the keys do at present.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Browsing,
    TypingFilter,
    Quitting,
}

pub struct View {
    pub sort: Sort,
    pub filter: String,
    pub mode: Mode,
    /// The picture stands still, while the capture goes on.
    pub paused: bool,
    pub snapshot: Option<Snapshot>,
    /// The selection stays on its row as the order changes. `None` follows the top row.
    selected: Option<Identity>,
}

impl View {
    pub fn new(sort: Sort, filter: String) -> Self {
        Self { sort, filter, mode: Mode::Browsing, paused: false, snapshot: None, selected: None }
    }

    /// The rows to show, and the index of the selected one.
    pub fn rows(&self) -> (Vec<&Entry>, usize) {
        let entries = self.snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.entries);
        let rows = arrange(entries, self.sort, &self.filter);
        let index = rows.iter().position(|row| Some(&row.identity) == self.selected.as_ref());
        (rows, index.unwrap_or(0))
    }

    pub fn press(&mut self, key: KeyEvent) {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let typing = self.mode == Mode::TypingFilter;
        match key.code {
            _ if self.mode == Mode::Quitting => {}
            KeyCode::Char('c') if control => self.mode = Mode::Quitting,
            KeyCode::Char(_) if control => {}
            KeyCode::Up => self.step(-1),
            KeyCode::Down => self.step(1),
            KeyCode::PageUp => self.step(-PAGE_ROWS),
            KeyCode::PageDown => self.step(PAGE_ROWS),
            KeyCode::Home => self.selected = None,
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Esc => (self.filter, self.mode) = (String::new(), Mode::Browsing),
            KeyCode::Enter => self.mode = Mode::Browsing,
            KeyCode::Backspace if typing => _ = self.filter.pop(),
            KeyCode::Char(c) if typing => self.type_in(c),
            KeyCode::Char('k') => self.step(-1),
            KeyCode::Char('j') => self.step(1),
            KeyCode::Char('/') => self.mode = Mode::TypingFilter,
            KeyCode::Char('p' | ' ') => self.paused = !self.paused,
            KeyCode::Char('q') => self.mode = Mode::Quitting,
            KeyCode::Char('s') => {
                let all = Sort::value_variants();
                self.sort = all[(self.sort as usize + 1) % all.len()];
            }
            _ => {}
        }
    }

    fn type_in(&mut self, c: char) {
        if self.filter.len() < FILTER_FIELD_BYTES && !c.is_control() {
            self.filter.push(c);
        }
    }

    fn step(&mut self, by: isize) {
        let (rows, index) = self.rows();
        let row = rows.get(index.saturating_add_signed(by)).or(rows.last());
        self.selected = row.map(|row| row.identity.clone());
    }
}
