//! Lists the paths at which a separate debug file may be.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::Debuginfod;
use crate::binary::open_regular;

pub const SYSTEM_DIR: &str = "/usr/lib/debug";

/// Where to look for an object's debug file.
#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    /// The target's root directory, which no look-up leaves. `None` is fnpmu's own.
    pub root: Option<Arc<OwnedFd>>,
    /// The `--debug-dir` flags, as fnpmu sees them.
    pub debug_dirs: Vec<PathBuf>,
    /// Whether debuginfod servers may be asked.
    pub download: bool,
}

/// A path to try, in the target's file system or in fnpmu's own.
#[derive(PartialEq, Eq)]
pub enum Candidate {
    Target(PathBuf),
    Own(PathBuf),
}

impl Candidate {
    pub fn path(&self) -> &Path {
        let (Candidate::Target(path) | Candidate::Own(path)) = self;
        path
    }

    pub fn open(&self, search: &DebugSearch) -> io::Result<File> {
        match self {
            Candidate::Target(path) => open_regular(search.root.as_deref().map(AsFd::as_fd), path),
            Candidate::Own(path) => open_regular(None, path),
        }
    }
}

pub fn build_id_path(dir: &Path, id: &str) -> PathBuf {
    let (first, rest) = id.split_at(2);
    dir.join(format!(".build-id/{first}/{rest}.debug"))
}

impl DebugSearch {
    pub(super) fn by_build_id(&self, id: &str, debuginfod: &Debuginfod) -> Vec<Candidate> {
        let dirs = self.debug_dirs.iter();
        dirs.map(|dir| Candidate::Own(build_id_path(dir, id)))
            .chain([Candidate::Target(build_id_path(SYSTEM_DIR.as_ref(), id))])
            .chain(debuginfod.cache_path(id).map(Candidate::Own))
            .collect()
    }

    /// Lists the candidates for the file that `dwz` shares, to which `referrer` has `link`.
    pub(super) fn shared(&self, referrer: &Path, link: &Path) -> Vec<Candidate> {
        let linked = referrer.with_file_name("").join(link);
        // A debug package that is unpacked elsewhere still links to where it would be installed.
        let names = [
            link.strip_prefix(SYSTEM_DIR).ok(),
            link.file_name().map(Path::new),
        ];
        let mut candidates = vec![Candidate::Target(linked.clone())];
        for dir in &self.debug_dirs {
            let beside = referrer.starts_with(dir).then(|| linked.clone());
            let paths = names.iter().flatten().map(|name| dir.join(name));
            candidates.extend(beside.into_iter().chain(paths).map(Candidate::Own));
        }
        candidates
    }

    /// Lists the candidates that go by name. `link` is the file name in `.gnu_debuglink`.
    pub(super) fn by_name(&self, object: &Path, link: Option<&OsStr>) -> Vec<Candidate> {
        let dir = object.parent().unwrap_or(Path::new(""));
        // The object's directory as a relative path, to be joined to a debug directory.
        let is_name = |part: &Component| matches!(part, Component::Normal(_));
        let nested: PathBuf = dir.components().filter(is_name).collect();
        let mut candidates = Vec::new();
        for given in &self.debug_dirs {
            let own_name = object.file_name().map(|name| given.join(name));
            let paths = [
                link.map(|link| given.join(link)),
                link.map(|link| given.join(&nested).join(link)),
                own_name.as_ref().map(|p| p.with_added_extension("debug")),
                own_name,
            ];
            candidates.extend(paths.into_iter().flatten().map(Candidate::Own));
        }
        if let Some(link) = link {
            let dirs = [
                dir.to_owned(),
                dir.join(".debug"),
                Path::new(SYSTEM_DIR).join(&nested),
            ];
            candidates.extend(dirs.map(|dir| Candidate::Target(dir.join(link))));
        }
        candidates
    }
}
