//! Why a file cannot be measured.

use std::io;
use std::path::{Path, PathBuf};

use super::limits;
use crate::model::SkipKind;

/// A file that is skipped, with the reason.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} {flaw}", path.display())]
pub struct Unusable {
    path: PathBuf,
    flaw: Flaw,
}

impl Unusable {
    pub fn kind(&self) -> SkipKind {
        match self.flaw {
            Flaw::Unreadable(_) => SkipKind::Unreadable,
            Flaw::NotElf(_) => SkipKind::NotElf,
            Flaw::Unsupported(_) | Flaw::OnlyDebugInfo => SkipKind::UnsupportedFile,
            Flaw::Truncated(_) => SkipKind::Truncated,
            Flaw::OtherBuild(_) => SkipKind::OtherBuild,
            Flaw::Malformed(_) | Flaw::Elf(_) | Flaw::Dwarf(_) => SkipKind::Malformed,
            Flaw::TooLarge { .. } => SkipKind::TooLarge,
            Flaw::Changed => SkipKind::Changed,
        }
    }
}

/// What is wrong with a file, worded to follow its name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Flaw {
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("is {0}")]
    NotElf(String),
    #[error("is {0}; fnpmu measures 64-bit programs and shared libraries for x86-64 and arm64")]
    Unsupported(String),
    #[error("is a separate debug file with no code; name the program and use --debug-dir")]
    OnlyDebugInfo,
    #[error("belongs to another build: its {0} differs")]
    OtherBuild(&'static str),
    #[error("has DWARF that cannot be used: {0}")]
    Dwarf(String),
    #[error("is truncated: it ends inside its {0}")]
    Truncated(&'static str),
    #[error("is a damaged ELF file: {0}")]
    Malformed(&'static str),
    #[error("is a damaged ELF file: {0}")]
    Elf(#[from] object::Error),
    #[error("is too large: its {what} exceeds the limit of {limit}")]
    TooLarge { what: &'static str, limit: String },
    #[error("changed while it was being read; try again once it is fully written")]
    Changed,
}

impl Flaw {
    pub fn of(self, path: &Path) -> Unusable {
        Unusable {
            path: path.to_owned(),
            flaw: self,
        }
    }

    pub fn check_size(what: &'static str, bytes: u64, limit: u64) -> Result<(), Flaw> {
        if bytes <= limit {
            return Ok(());
        }
        let limit = limits::show(limit);
        Err(Flaw::TooLarge { what, limit })
    }

    pub fn check_count(what: &'static str, count: usize, limit: u64) -> Result<(), Flaw> {
        if count as u64 <= limit {
            return Ok(());
        }
        let limit = format!("{limit} entries");
        Err(Flaw::TooLarge { what, limit })
    }
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Flaw {
        Flaw::Unreadable(error.to_string())
    }
}

impl From<gimli::Error> for Flaw {
    fn from(error: gimli::Error) -> Flaw {
        Flaw::Dwarf(error.to_string())
    }
}
