//! The `Name: value` lines of a process's `status` file in /proc.

use std::path::Path;
use std::{fs, io};

pub struct Status(String);

impl Status {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::read(Path::new(&format!("/proc/{pid}")))
    }

    /// `directory` is a directory of /proc.
    pub fn read(directory: &Path) -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&fs::read(directory.join("status"))?).into_owned()))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    pub fn numbers(&self, name: &str) -> Vec<u32> {
        let words = self.field(name).unwrap_or_default().split_ascii_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.numbers(name).first().copied()
    }

    pub fn mask(&self, name: &str) -> u64 {
        self.field(name).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0)
    }
}
