//! Identifies a row from one snapshot to the next.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use crate::model::{Function, Thread};

/// A hash of the row's key, so that a long history of long names stays small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowId(u64);

impl RowId {
    pub fn of(function: &Function) -> Self {
        Self::hashing(function.key())
    }

    /// An id that is the same for functions that differ only in their labels.
    pub fn unsplit(function: &Function) -> Self {
        Self::hashing((&function.target, &function.object, &function.function))
    }

    pub fn in_thread(self, thread: &Thread) -> Self {
        Self::hashing((self, thread.serial))
    }

    fn hashing(value: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
    }
}
