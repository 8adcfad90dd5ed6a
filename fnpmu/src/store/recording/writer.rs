//! Appends snapshots to a file, and rotates it. No byte that is already there is ever changed.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::codec::Encoder;
use super::frame::{Frame, Kind, SIGNATURE, check_signature};
use super::rotation::{self, Rotation};
use crate::model::Snapshot;
use crate::store::Readers;

pub struct Recorder {
    path: PathBuf,
    file: File,
    rotation: Option<Rotation>,
    encoder: Encoder,
    /// The last snapshot of a file that is full. The next file's first interval starts from it.
    baseline: Option<Snapshot>,
}

impl Recorder {
    /// Opens or creates a recording. Fails on any other file, and on one that another recorder holds.
    pub fn open(path: &Path, rotation: Option<Rotation>, readers: Readers) -> Result<Self> {
        let file = open_locked(path, File::options().create(true), readers);
        Ok(Self {
            path: path.to_owned(),
            file: file.with_context(|| failure(path))?,
            rotation,
            encoder: Encoder::default(),
            baseline: None,
        })
    }

    pub fn append(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.try_append(snapshot)
            .with_context(|| failure(&self.path))
    }

    /// Syncs the file to disk. `append` does not, because that would hold up the collector.
    pub fn finish(self) -> Result<()> {
        self.file.sync_all().with_context(|| failure(&self.path))
    }

    fn try_append(&mut self, snapshot: &Snapshot) -> Result<()> {
        if let Some(baseline) = self.baseline.take() {
            self.rotate()?;
            self.encoder.restart();
            let mut frame = self.encoder.encode(&baseline)?;
            frame.stamp.baseline = true;
            self.write(&frame)?;
        }
        let frame = self.encoder.encode(snapshot)?;
        let size = self.write(&frame)?;
        if self.rotation.is_some_and(|limit| size >= limit.max_bytes) {
            self.baseline = Some(snapshot.clone());
        }
        Ok(())
    }

    /// Appends a frame, and returns the file's new size. Readers skip a frame that was cut off.
    fn write(&mut self, frame: &Frame) -> Result<u64> {
        let size = self.file.metadata()?.len();
        let signature = SIGNATURE.get(size as usize..).unwrap_or_default();
        ensure!(
            signature.is_empty() || frame.kind == Kind::Key,
            "something else has emptied it: rotate it with --max-size instead"
        );
        let bytes = [signature, &frame.to_bytes()].concat();
        self.file.write_all(&bytes)?;
        Ok(size + bytes.len() as u64)
    }

    fn rotate(&mut self) -> Result<()> {
        // A symbolic link stays, and leads to the new file.
        let (path, old) = (self.path.canonicalize()?, self.file.metadata()?);
        rotation::retire(&mut self.file, &path)?;
        self.file = open_locked(&path, File::options().create_new(true), Readers::Owner)?;
        // A file that cannot have the old one's owner and group stays closed to others.
        if fchown(&self.file, Some(old.uid()), Some(old.gid())).is_ok() {
            self.file.set_permissions(old.permissions())?;
        }
        let keep = self.rotation.and_then(|rotation| rotation.keep);
        keep.map_or(Ok(()), |keep| rotation::remove_old(&path, keep))
    }
}

fn failure(path: &Path) -> String {
    format!("cannot record to {path:?}")
}

fn open_locked(path: &Path, options: &mut OpenOptions, readers: Readers) -> Result<File> {
    let file = readers.open(options.read(true).append(true), path)?;
    ensure!(
        file.metadata()?.is_file(),
        "a recording must be a regular file"
    );
    // A file system that has no locks is no reason to refuse.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("another fnpmu is recording to it: choose another name");
    }
    check_signature(&file).context("it is left as it was")?;
    readers.restrict(&file)?;
    Ok(file)
}
