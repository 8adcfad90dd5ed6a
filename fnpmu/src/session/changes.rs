//! Notices that files have changed.
//!
//! It looks at them in turns. inotify would miss what Kubernetes and certbot do, which is to move
//! a symbolic link somewhere on the way to the file.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// What changes when a file is written to or replaced. `None` is a file that is missing.
type Stamp = Option<[i64; 4]>;
type Stamps = HashMap<PathBuf, Stamp>;

#[derive(Default)]
pub struct Changes {
    /// The files when they were last read, and when they were last looked at.
    read: Stamps,
    seen: Stamps,
}

impl Changes {
    /// Call this just before `files` are read.
    pub fn reset(&mut self, files: Vec<PathBuf>) {
        self.read = stamps(files);
        self.seen = self.read.clone();
    }

    /// Whether some of `files` have changed, and have stood still since the last look. A file may
    /// be half written until then, or a certificate ahead of its key.
    pub fn have_settled(&mut self, files: Vec<PathBuf>) -> bool {
        let before = std::mem::replace(&mut self.seen, stamps(files));
        let has_changed =
            |(path, now): (&PathBuf, &Stamp)| self.read.entry(path.clone()).or_insert(*now) != now;
        self.seen
            .iter()
            .map(has_changed)
            .fold(false, |any, it| any | it)
            && before == self.seen
    }

    pub fn are_pending(&self) -> bool {
        self.seen
            .iter()
            .any(|(path, now)| self.read.get(path) != Some(now))
    }
}

fn stamps(files: Vec<PathBuf>) -> Stamps {
    let stamped = |path: PathBuf| {
        let about = path.metadata().ok();
        let stamp = about.map(|it| {
            [
                it.ino() as i64,
                it.len() as i64,
                it.ctime(),
                it.ctime_nsec(),
            ]
        });
        (path, stamp)
    };
    files.into_iter().map(stamped).collect()
}
