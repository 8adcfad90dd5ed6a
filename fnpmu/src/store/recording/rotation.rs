//! Gives a full recording a number, and removes the oldest of those that it has numbered.
//!
//! A name proves nothing: users keep their own copies under like names. So a file gets a last frame,
//! its *seal*, which holds the name that it is given and its inode number. No copy has both.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::frame::seal;

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// A file that has reached this size gets a number after its name, and a new one is begun.
    pub max_bytes: u64,
    /// How many numbered files are kept. `None` keeps all.
    pub keep: Option<usize>,
}

/// Seals `file`, and renames it from `path` to the next free number.
pub fn retire(file: &mut File, path: &Path) -> Result<()> {
    // The user's dated copies are not to set the numbers, but earlier unsealed rotations are.
    let counts = |(number, path): &(u32, PathBuf)| *number < 100_000 || is_sealed(path);
    let last = numbered(path)?.into_iter().rfind(counts);
    let with_number = |number: u64| {
        let mut name = OsString::from(path);
        name.push(format!(".{number:06}"));
        PathBuf::from(name)
    };
    let mut names = (last.map_or(1, |(last, _)| u64::from(last) + 1)..).map(with_number);
    let name = names.find(|name| name.symlink_metadata().is_err());
    let name = name.context("no number is left")?;
    file.write_all(&seal_of(&name, &file.metadata()?))?;
    fs::rename(path, &name).with_context(|| format!("cannot rename it to {name:?}"))
}

/// Removes all but the newest `keep` of the files that [`retire`] has made of `path`.
pub fn remove_old(path: &Path, keep: usize) -> Result<()> {
    let own = numbered(path)?.into_iter().filter(|(_, it)| is_sealed(it));
    for (_, path) in own.rev().skip(keep) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))?;
    }
    Ok(())
}

/// Lists the files named like the rotations of `path`, which is absolute, oldest first.
fn numbered(path: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(path.parent().unwrap_or(path))? {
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

fn seal_of(path: &Path, file: &Metadata) -> Vec<u8> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    seal(&[format!("{} ", file.ino()).as_bytes(), name].concat())
}

fn is_sealed(path: &Path) -> bool {
    let Some(metadata) = path.symlink_metadata().ok().filter(Metadata::is_file) else {
        return false;
    };
    let seal = seal_of(path, &metadata);
    let (mut end, start) = (
        vec![0; seal.len()],
        metadata.len().saturating_sub(seal.len() as u64),
    );
    let read = File::open(path).and_then(|file| file.read_exact_at(&mut end, start));
    read.is_ok() && end == seal
}
