//! Replaces a file's contents whole or not at all.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use crate::store::Readers;

/// A regular file that is opened at once, so that a bad path fails before the run. What is written
/// replaces its contents at the first flush, and is added to them after that.
pub struct ReplacedFile {
    file: File,
    path: PathBuf,
    /// Whether fnpmu has created the file.
    is_new: bool,
    /// What has been written before the first flush.
    draft: Option<NamedTempFile>,
    /// The file's length at the last flush.
    flushed: Option<u64>,
}

/// Opens `path` for a report. A pipe or a device has nothing to lose, and is simply written to.
pub fn open(path: &Path, readers: Readers) -> Result<Box<dyn Write + Send>> {
    let is_new = path.symlink_metadata().is_err();
    let mut options = File::options();
    options.write(true).create(true).truncate(false);
    let file = readers.open(options.create_new(is_new), path);
    let file = file.with_context(|| format!("cannot write to {path:?}"))?;
    if !file.metadata()?.is_file() {
        return Ok(Box::new(file));
    }
    (readers.restrict(&file))
        .with_context(|| format!("cannot keep others from reading {path:?}"))?;
    Ok(Box::new(ReplacedFile {
        file,
        path: path.to_owned(),
        is_new,
        draft: None,
        flushed: None,
    }))
}

impl ReplacedFile {
    fn new_draft(&self) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".fnpmu-");
        let beside = |real: PathBuf| builder.tempfile_in(real.with_file_name(""));
        match self.path.canonicalize().and_then(beside) {
            Err(error) if error.kind() != io::ErrorKind::StorageFull => builder.tempfile(),
            draft => draft,
        }
    }

    /// Puts `draft` in the file's place. That fails for a file that is a mount point, is in a folder
    /// that fnpmu may not change, or would change its owner or be parted from its other names.
    fn rename(&mut self, draft: &mut NamedTempFile) -> io::Result<()> {
        let old = self.file.metadata()?;
        if old.nlink() != 1
            || ["/dev/fd", "/proc"]
                .iter()
                .any(|it| self.path.starts_with(it))
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let new = draft.as_file().try_clone()?;
        fchown(&new, Some(old.uid()), Some(old.gid()))?;
        new.set_permissions(old.permissions())?;
        fs::rename(draft.path(), self.path.canonicalize()?)?;
        draft.disable_cleanup(true);
        self.file = new;
        Ok(())
    }

    /// Copies `draft` over the old contents, once the disk has promised room for it.
    fn overwrite(&mut self, draft: &mut NamedTempFile) -> io::Result<()> {
        let length = draft.stream_position()?;
        match fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, length) {
            Ok(()) | Err(Errno::OPNOTSUPP) => {}
            Err(error) => return Err(error.into()),
        }
        draft.rewind()?;
        io::copy(draft, &mut self.file)?;
        self.file.set_len(length)
    }
}

impl Write for ReplacedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(whole) = self.flushed else {
            let draft = self.draft.take().map_or_else(|| self.new_draft(), Ok)?;
            return self.draft.insert(draft).as_file().write(bytes);
        };
        // A series of reports ends with a whole one.
        let written = self.file.write(bytes);
        written.inspect_err(|_| _ = self.file.set_len(whole))
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(mut draft) = self.draft.take() {
            // Some file systems find out only now that they are full.
            draft.as_file().sync_data()?;
            self.rename(&mut draft)
                .or_else(|_| self.overwrite(&mut draft))?;
        } else if self.flushed.is_none() {
            return Ok(());
        }
        self.flushed = Some(self.file.stream_position()?);
        Ok(())
    }
}

impl Drop for ReplacedFile {
    fn drop(&mut self) {
        let is_empty = || self.file.metadata().is_ok_and(|about| about.len() == 0);
        if self.is_new && is_empty() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
