//! Bounded reads from a file that someone else may be rewriting.
//!
//! All reads use `pread`: a mapping would raise SIGBUS once the file is truncated.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use object::ReadRef;

use crate::binary::limits;
use crate::binary::unusable::Flaw;

/// The bytes of an ELF file.
pub enum Contents {
    File { file: Arc<File>, stamp: Stamp },
    Memory(Vec<u8>),
}

/// The metadata that a write changes. It leaves out ctime, which unlinking the file changes too.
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

    /// Fails unless `size` bytes at `offset` lie in the file, and are at most `limit`.
    pub fn check(
        &self,
        what: &'static str,
        offset: u64,
        size: u64,
        limit: u64,
    ) -> Result<(), Flaw> {
        if offset.checked_add(size).is_none_or(|end| end > self.size()) {
            return Err(Flaw::Truncated(what));
        }
        Flaw::check_size(what, size, limit)
    }

    /// Reads exactly `size` bytes. `what` names that part of the file in messages.
    pub fn read(&self, what: &'static str, offset: u64, size: u64) -> Result<Vec<u8>, Flaw> {
        self.check(what, offset, size, limits::TABLE_BYTES)?;
        match self {
            Contents::Memory(bytes) => Ok(bytes[offset as usize..][..size as usize].to_vec()),
            Contents::File { file, .. } => {
                let mut bytes = vec![0; size as usize];
                match file.read_exact_at(&mut bytes, offset) {
                    Ok(()) => Ok(bytes),
                    Err(e) if e.kind() == io::ErrorKind::UnexpectedEof => Err(Flaw::Changed),
                    Err(error) => Err(error.into()),
                }
            }
        }
    }

    /// Lets `parse` read one table of at most `limit` bytes through `object`. The result cannot
    /// borrow from the table, which is freed on return.
    pub fn parse<T>(
        &self,
        what: &'static str,
        limit: u64,
        parse: impl FnOnce(&Reader<'_>) -> Result<T, Flaw>,
    ) -> Result<T, Flaw> {
        let reader = Reader {
            contents: self,
            what,
            limit,
            buffers: Default::default(),
            refusal: Cell::new(None),
        };
        parse(&reader).map_err(|flaw| reader.refusal.take().unwrap_or(flaw))
    }

    /// Fails if the file has been written to since it was opened.
    pub fn check_unchanged(&self) -> Result<(), Flaw> {
        match self {
            Contents::File { file, stamp } if Stamp::of(file)? != *stamp => Err(Flaw::Changed),
            _ => Ok(()),
        }
    }
}

/// The `ReadRef` for one table. `object`'s own `ReadCache` has no limit, and loses errors' causes.
pub struct Reader<'a> {
    contents: &'a Contents,
    what: &'static str,
    limit: u64,
    /// One buffer for each read: a table, and before it the headers that give its size.
    buffers: [OnceCell<Vec<u8>>; 3],
    /// Why the last read failed, which a `ReadRef` cannot return.
    refusal: Cell<Option<Flaw>>,
}

impl<'a> ReadRef<'a> for &'a Reader<'_> {
    fn len(self) -> Result<u64, ()> {
        Ok(self.contents.size())
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        let buffer = self.buffers.iter().find(|it| it.get().is_none());
        let buffer = buffer.ok_or(())?;
        let allowed = self.contents.check(self.what, offset, size, self.limit);
        let bytes = allowed.and_then(|()| self.contents.read(self.what, offset, size));
        let bytes = bytes.map_err(|flaw| self.refusal.set(Some(flaw)))?;
        Ok(buffer.get_or_init(|| bytes))
    }

    /// Fails, since a read for each name would be slow. See [`string_at`].
    fn read_bytes_at_until(self, _: Range<u64>, _: u8) -> Result<&'a [u8], ()> {
        Err(())
    }
}

/// Views `bytes` as an array, without a partial entry at its end.
pub fn entries<T: object::Pod>(bytes: &[u8]) -> &[T] {
    let count = bytes.len() / size_of::<T>();
    bytes.read_slice_at(0, count).unwrap_or_default()
}

/// Returns the NUL-terminated string at `offset`, if it has at most `longest` bytes. Without that
/// bound, each look-up in a table with no NUL would scan the whole table.
pub fn string_at(table: &[u8], offset: usize, longest: usize) -> Option<&[u8]> {
    let end = table.len().min(offset.saturating_add(longest + 1));
    table.read_bytes_at_until(offset as u64..end as u64, 0).ok()
}

pub fn name_at(table: &[u8], offset: usize) -> Option<&[u8]> {
    string_at(table, offset, limits::NAME_BYTES)
}
