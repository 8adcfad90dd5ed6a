//! Bounded reads from a file that someone else may be rewriting.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use crate::binary::limits;
use crate::binary::unusable::Flaw;

/// The bytes of an ELF image.
pub enum Contents {
    File { file: Arc<File>, stamp: Stamp },
    Memory(Vec<u8>),
}

/// What a write changes. The change time is left out, because unlinking a file moves it too.
#[derive(PartialEq, Eq)]
pub struct Stamp {
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &File) -> io::Result<Stamp> {
        let metadata = file.metadata()?;
        crate::binary::open::require_regular(metadata.file_type())?;
        Ok(Stamp {
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        })
    }
}

impl Contents {
    pub fn file(file: Arc<File>) -> Result<Contents, Flaw> {
        let stamp = Stamp::of(&file)?;
        Flaw::check_size("size", stamp.size, limits::FILE_BYTES)?;
        Ok(Contents::File { file, stamp })
    }

    pub fn size(&self) -> u64 {
        match self {
            Contents::File { stamp, .. } => stamp.size,
            Contents::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn holds(&self, offset: u64, size: u64) -> bool {
        offset
            .checked_add(size)
            .is_some_and(|end| end <= self.size())
    }

    /// Exactly `size` bytes of the part of the file that messages call `what`.
    pub fn read(&self, what: &'static str, offset: u64, size: u64) -> Result<Vec<u8>, Flaw> {
        if !self.holds(offset, size) {
            return Err(Flaw::Truncated(what));
        }
        Flaw::check_size(what, size, limits::TABLE_BYTES)?;
        match self {
            Contents::Memory(bytes) => Ok(bytes[offset as usize..][..size as usize].to_vec()),
            Contents::File { file, .. } => {
                let mut bytes = vec![0; size as usize];
                match file.read_exact_at(&mut bytes, offset) {
                    Ok(()) => Ok(bytes),
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                        Err(Flaw::Changed)
                    }
                    Err(error) => Err(error.into()),
                }
            }
        }
    }

    /// Fails if the reads so far may have seen different contents.
    pub fn check_unchanged(&self) -> Result<(), Flaw> {
        match self {
            Contents::File { file, stamp } if Stamp::of(file)? != *stamp => Err(Flaw::Changed),
            _ => Ok(()),
        }
    }
}

/// The whole records in `bytes`.
pub fn records<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(all, _)| all)
}

/// The record at `offset`.
pub fn record<T: object::Pod>(bytes: &[u8], offset: usize) -> Option<&T> {
    records(bytes.get(offset..)?).first()
}

/// The NUL-terminated name at `offset`, unless it is longer than a name may be.
pub fn name_at(table: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = table.get(offset..)?;
    let rest = &rest[..rest.len().min(limits::NAME_BYTES + 1)];
    Some(&rest[..memchr::memchr(0, rest)?])
}
