//! Standard output and standard error, written in the background like every other output.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock, Mutex};

use crate::spool::{Spool, SpooledFile, lock};

pub const STANDARD_OUTPUT: &str = "standard output";

/// This is `None` if a thread or a descriptor could not be made for it.
static STANDARD_ERROR: LazyLock<Option<SpooledFile>> = LazyLock::new(|| {
    let file = Arc::new(duplicate(io::stderr()).ok()?);
    Some(SpooledFile { spool: Spool::start(None).ok()?, file })
});
/// The messages that wait while the terminal shows something else.
static HELD: Mutex<Option<Vec<u8>>> = Mutex::new(None);

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// Standard output. If standard error is the same terminal or pipe, the two share a queue, so that
/// their text keeps its order.
pub fn standard_output() -> io::Result<SpooledFile> {
    let file = duplicate(io::stdout())?;
    let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino())).ok();
    match STANDARD_ERROR.as_ref().filter(|errors| identity(&errors.file) == identity(&file)) {
        Some(SpooledFile { spool, .. }) => {
            spool.rename(STANDARD_OUTPUT);
            Ok(SpooledFile { spool: spool.clone(), file: Arc::new(file) })
        }
        None => SpooledFile::new(STANDARD_OUTPUT.into(), file),
    }
}

/// Standard error. Messages that its reader is too far behind for are dropped, and the only failure
/// is that the reader has gone.
pub struct Messages;

impl Write for Messages {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(held) = &mut *lock(&HELD) {
            return held.write(bytes);
        }
        let Some(SpooledFile { spool, file }) = &*STANDARD_ERROR else {
            return io::stderr().write(bytes);
        };
        self.flush()?;
        if spool.has_room() {
            spool.push_write(file, bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        match &*STANDARD_ERROR {
            Some(errors) if errors.spool.has_lost_its_reader() => Err(ErrorKind::BrokenPipe.into()),
            _ => Ok(()),
        }
    }
}

/// Holds back the [`Messages`] until it is dropped.
pub struct HeldMessages(());

impl HeldMessages {
    pub fn begin() -> Self {
        lock(&HELD).get_or_insert_default();
        Self(())
    }
}

impl Drop for HeldMessages {
    fn drop(&mut self) {
        let held = lock(&HELD).take().unwrap_or_default();
        let _ = Messages.write_all(&held);
    }
}
