//! Saves tensors in a directory, as files that only the invoking user can read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use npusan_activity::Dtype;
use npusan_files::private::Folder;
use npusan_files::spool::Spool;
use npusan_files::user::User;

use super::{Tensor, npy};

const KEY_CHARS_IN_NAME: usize = 80;

pub struct Dump {
    path: PathBuf,
    /// After a failure, this holds its message.
    open: Result<(Arc<Folder>, Spool), String>,
}

impl Dump {
    pub fn new(path: PathBuf) -> Self {
        let open = Folder::open(User::invoking(), &path).and_then(|folder| {
            Ok((Arc::new(folder), Spool::start(Some(path.display().to_string()))?))
        });
        Self { open: open.map_err(|error| describe(&path, &error)), path }
    }

    pub fn error(&self) -> Option<&str> {
        self.open.as_ref().err().map(String::as_str)
    }

    /// Returns the file's name. `number` makes it unique, and sorts the files by time. The file is
    /// written in the background.
    pub fn save(
        &mut self,
        number: u64,
        tensor: &Tensor,
        dtype: Dtype,
        data: &[u8],
    ) -> Option<String> {
        let (folder, spool) = self.open.as_ref().ok()?;
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' };
        let key: String = tensor.key.chars().take(KEY_CHARS_IN_NAME).map(plain).collect();
        let name = format!("{number:05}-{}-{key}-{}.npy", tensor.pid, tensor.call);
        let shape = tensor.shape.clone().unwrap_or_else(|| vec![tensor.bytes]);
        let (folder, file, mut bytes) = (Arc::clone(folder), name.clone(), Vec::new());
        let queued = npy::write(&mut bytes, dtype, &shape, data)
            .and_then(|()| spool.submit(bytes.len(), move || folder.save(&file, &bytes)));
        self.note(queued).then_some(name)
    }

    /// Waits for the files that are on their way, unless the disk has stalled.
    pub fn settle(&mut self) {
        if let Ok((_, spool)) = &self.open {
            spool.settle();
            self.note(spool.check());
        }
    }

    /// Stops saving after a failure, and tells whether all is well.
    fn note(&mut self, outcome: io::Result<()>) -> bool {
        outcome.map_err(|error| self.open = Err(describe(&self.path, &error))).is_ok()
    }
}

fn describe(path: &Path, error: &io::Error) -> String {
    format!("cannot save tensors in {}: {error}", path.display())
}
