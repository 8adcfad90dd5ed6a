//! Appends snapshots to a file, and rotates it. No byte that is already there is ever changed.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::codec::Encoder;
use super::frame::{Frame, Kind, SIGNATURE, check_signature};
use crate::model::Snapshot;

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// A file that has reached this size gets a number after its name, and a new one is begun.
    pub max_bytes: u64,
    /// How many numbered files are kept. `None` keeps all.
    pub keep: Option<usize>,
}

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
    pub fn open(path: &Path, rotation: Option<Rotation>) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: open_locked(path).with_context(|| failure(path))?,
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
        let mut older = self.numbered()?;
        let number = older.last().map_or(1, |(last, _)| u64::from(*last) + 1);
        let mut name = OsString::from(&self.path);
        name.push(format!(".{number:06}"));
        ensure!(!Path::new(&name).exists(), "{name:?} is in the way");
        fs::rename(&self.path, &name).with_context(|| format!("cannot rename it to {name:?}"))?;
        self.file = open_locked(&self.path)?;

        let Some(keep) = self.rotation.and_then(|rotation| rotation.keep) else {
            return Ok(());
        };
        older.retain(|(_, path)| is_removable(path));
        let excess = (older.len() + 1).saturating_sub(keep);
        for (_, path) in older.into_iter().take(excess) {
            fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))?;
        }
        Ok(())
    }

    /// Lists the files named like those that rotation makes, oldest first.
    fn numbered(&self) -> Result<Vec<(u32, PathBuf)>> {
        let path = std::path::absolute(&self.path)?;
        let mut found = Vec::new();
        for entry in fs::read_dir(path.parent().unwrap_or(&path))? {
            let other = entry?.path();
            let digits = other.extension().and_then(|digits| digits.to_str());
            let number = digits.filter(|digits| digits.len() >= 6);
            if let Some(Ok(number)) = number.map(str::parse)
                && other.file_stem() == path.file_name()
            {
                found.push((number, other));
            }
        }
        found.sort();
        Ok(found)
    }
}

fn failure(path: &Path) -> String {
    format!("cannot record to {path:?}")
}

/// Whether `path` is a recording and no symbolic link. Rotation removes nothing else.
fn is_removable(path: &Path) -> bool {
    let metadata = path.symlink_metadata();
    metadata.is_ok_and(|it| it.is_file() && it.len() > SIGNATURE.len() as u64)
        && File::open(path).is_ok_and(|file| check_signature(&file).is_ok())
}

fn open_locked(path: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.read(true).append(true).create(true).open(path)?;
    ensure!(
        file.metadata()?.is_file(),
        "a recording must be a regular file"
    );
    // A file system that has no locks is no reason to refuse.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("another fnpmu is recording to it: choose another name");
    }
    check_signature(&file).context("it is left as it was")?;
    Ok(file)
}
