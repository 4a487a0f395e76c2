//! Keeps a process's title up to date. A worker starts with its parent's title and takes its own
//! later, so the title is read again after longer and longer times.

use std::time::{Duration, Instant};

use npusan_activity::ProcessInfo;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Identity {
    /// This is as it was last announced.
    known: Option<ProcessInfo>,
    /// When it was last read, and how long to wait from then.
    read: Option<(Instant, Duration)>,
}

impl Identity {
    pub fn known(&self) -> Option<&ProcessInfo> {
        self.known.as_ref()
    }

    pub fn is_due(&self) -> bool {
        self.read.is_some_and(|(time, wait)| time.elapsed() >= wait)
    }

    /// Takes what has just been read, and tells whether it is news.
    pub fn update(&mut self, info: &ProcessInfo) -> bool {
        let longer = self.read.filter(|_| self.is_due()).map(|(_, wait)| 2 * wait);
        self.read = Some((Instant::now(), longer.unwrap_or(FIRST_WAIT).min(LONGEST_WAIT)));
        // A process that is exiting has no command any more.
        let differs =
            |known: &ProcessInfo| !info.command.is_empty() && known.command != info.command;
        let is_news = self.known.as_ref().is_none_or(differs);
        if is_news {
            self.known = Some(info.clone());
        }
        is_news
    }
}
