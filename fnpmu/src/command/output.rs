//! Where reports go: a file that the user has named, or standard output.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::error::Usage;
use crate::render::ReportWriter;
use crate::store::recording::is_recording;

/// Opened at once, so that a bad path fails before the run, but emptied only by the first write.
/// So a failed run leaves an earlier report as it was, and makes no empty one.
pub struct Output {
    file: File,
    is_stale: bool,
    /// Its path, if there was no file before.
    created: Option<PathBuf>,
}

impl Output {
    /// Refuses a recording, since `record` takes the same `-o` to add to one.
    pub fn open(path: &Path) -> Result<Self> {
        if holds_recording(path) {
            let why = format!("-o would overwrite the recording {path:?}: choose another name");
            return Err(Usage(why).into());
        }
        if let Some(file) = own_stream(path) {
            return Ok(Self {
                file,
                is_stale: false,
                created: None,
            });
        }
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
            is_stale: true,
            created: is_new.then(|| path.to_owned()),
        })
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.is_stale) && self.file.metadata()?.is_file() {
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

fn holds_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    path.is_file()
        && File::open(path).is_ok_and(|file| file.take(32).read_to_end(&mut start).is_ok())
        && is_recording(&start)
}

/// Opening `/dev/stderr` anew would empty the log that it leads to, and write over its start.
fn own_stream(path: &Path) -> Option<File> {
    let wanted = identity(path.metadata())?;
    [io::stdout().as_fd(), io::stderr().as_fd()]
        .into_iter()
        .filter_map(|stream| stream.try_clone_to_owned().ok().map(File::from))
        .find(|stream| identity(stream.metadata()) == Some(wanted))
}

/// What all names of one regular file share.
pub fn identity(about: io::Result<Metadata>) -> Option<(u64, u64)> {
    let about = about.ok().filter(Metadata::is_file)?;
    Some((about.dev(), about.ino()))
}

/// Whether the reader, such as `head`, has all that it wants.
pub fn is_closed(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// A reader that has gone must not hide how the run ended.
pub fn unless_closed(written: Result<()>) -> Result<()> {
    match written {
        Err(error) if is_closed(&error) => Ok(()),
        other => other,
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
