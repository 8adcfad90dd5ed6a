//! Where reports go: a file that the user has named, or standard output.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::export::ReportWriter;

/// Opened at once, so that a bad path fails before the run, but emptied only by the first write.
/// So a failed run leaves an earlier report as it was, and makes no empty one.
pub struct Output {
    file: File,
    written: bool,
    /// Its path, if there was no file before.
    created: Option<PathBuf>,
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        let is_new = path.symlink_metadata().is_err();
        let mut options = File::options();
        let file = options
            .write(true)
            .create_new(is_new)
            .create(true)
            .truncate(false)
            .open(path);
        Ok(Self {
            file: file.with_context(|| format!("cannot write to {path:?}"))?,
            written: false,
            created: is_new.then(|| path.to_owned()),
        })
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.written, true) && self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let is_empty = || self.file.metadata().is_ok_and(|about| about.len() == 0);
        if let Some(path) = self.created.as_ref().filter(|_| is_empty()) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Fits tables to the terminal, if standard output is one.
pub fn fitted(writer: ReportWriter) -> ReportWriter {
    match terminal_width() {
        Some(width) => writer.with_width(width),
        None => writer,
    }
}

/// `None` unless standard output is a terminal.
pub fn terminal_width() -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    (io::stdout().is_terminal() && size.ws_col > 0).then_some(size.ws_col.into())
}
