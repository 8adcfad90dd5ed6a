//! Who may read a file that fnpmu writes.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    /// Those whom the umask, or the old file's mode, allows.
    Anyone,
    Owner,
}

impl Readers {
    /// Strings from a target are its users' data.
    pub fn of(has_strings: bool) -> Self {
        if has_strings {
            Self::Owner
        } else {
            Self::Anyone
        }
    }

    /// Opens a file, and gives one that it creates the mode for these readers.
    pub fn open(self, options: &mut OpenOptions, path: &Path) -> io::Result<File> {
        if self == Self::Owner {
            options.mode(0o600);
        }
        options.open(path)
    }

    /// Shuts all others out of a file that was there already.
    pub fn restrict(self, file: &File) -> io::Result<()> {
        let mode = file.metadata()?.permissions().mode();
        match self == Self::Owner && mode & 0o077 != 0 {
            true => file.set_permissions(Permissions::from_mode(mode & 0o700)),
            false => Ok(()),
        }
    }
}
