//! Where reports go: a file that the user has named, or standard output.

mod file;

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use crate::error::Usage;
use crate::render::{DEFAULT_WIDTH, Format, ReportWriter};
use crate::store::Readers;
use crate::store::recording::is_recording;

pub const CANNOT_WRITE: &str = "cannot write the report";

pub struct Output {
    pub writer: Box<dyn Write + Send>,
    /// The columns that a table may take.
    pub width: usize,
}

impl Output {
    /// Opens the file at `path`, or standard output for `None` and for `-`. A recording is refused, since
    /// `record` takes the same `-o` to add to one.
    pub fn open(path: Option<&Path>, readers: Readers) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self::stdout());
        };
        refuse_recording(Some(path))?;
        let writer: Box<dyn Write + Send> = match standard_stream_at(path) {
            Some(stream) => Box::new(stream),
            None => file::open(path, readers)?,
        };
        let width = DEFAULT_WIDTH;
        Ok(Self { writer, width })
    }

    pub fn stdout() -> Self {
        let terminal = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let sized = terminal.filter(|size| size.ws_col > 0);
        Self {
            writer: Box::new(io::stdout()),
            width: sized.map_or(DEFAULT_WIDTH, |size| size.ws_col.into()),
        }
    }

    pub fn write_text(mut self, text: &str) -> io::Result<()> {
        self.writer.write_all(text.as_bytes())?;
        self.writer.flush()
    }

    pub fn for_reports(self, format: Format, streaming: bool) -> ReportWriter {
        let mut writer = ReportWriter::new(self.writer, format, streaming).with_width(self.width);
        writer.is_verbose = crate::logging::is_verbose();
        writer
    }
}

pub fn refuse_recording(path: Option<&Path>) -> Result<(), Usage> {
    match path.filter(|path| first_bytes(path).is_ok_and(|start| is_recording(&start))) {
        Some(path) => Err(Usage(format!(
            "-o would overwrite the recording {path:?}: choose another name"
        ))),
        None => Ok(()),
    }
}

/// Returns enough of a regular file to tell its kind, and nothing for any other path.
fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(32).read_to_end(&mut start)?;
    }
    Ok(start)
}

/// Returns standard output or error if it goes to the file at `path`. Opening `/dev/stderr` anew
/// would empty the log that it leads to, and write over its start.
fn standard_stream_at(path: &Path) -> Option<File> {
    [io::stdout().as_fd(), io::stderr().as_fd()]
        .into_iter()
        .filter_map(|stream| stream.try_clone_to_owned().ok().map(File::from))
        .find(|stream| is_same_file(stream.metadata(), path.metadata()))
}

/// Whether both describe the same regular file.
pub fn is_same_file(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    matches!((a, b), (Ok(a), Ok(b)) if a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

/// Whether `error` only means that the reader, such as `head`, has closed the pipe.
pub fn is_closed(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Ignores a closed pipe, which must not hide how the run ended.
pub fn unless_closed(written: Result<()>) -> Result<()> {
    match written {
        Err(error) if is_closed(&error) => Ok(()),
        other => other,
    }
}

/// Writes `text` to standard output, and ignores a closed pipe.
pub fn print(text: &str) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_bytes()).map_err(Into::into))
}
