//! Finds the libraries that a program will load, for when it is not running yet.
//!
//! Only the files are read. A library that the environment selects is found once it is mapped.

use std::fs;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use super::Objects;
use crate::binary::{MAX_LIBRARIES, Object};

pub fn libraries_of(program: &Arc<Object>, objects: &mut Objects) -> Vec<Arc<Object>> {
    // The program is in another root, where the library directories hold other files.
    if program.path().starts_with("/proc") {
        return Vec::new();
    }
    let (inherited, system) = (own_directories(program), system_directories());
    let mut found = vec![Arc::clone(program)];
    let mut next = 0;
    while let Some(user) = found.get(next).filter(|_| next < MAX_LIBRARIES).cloned() {
        next += 1;
        let own = own_directories(&user);
        for name in user.dynamic_paths(&[DT_NEEDED]) {
            let directories = own.iter().chain(&inherited).chain(&system);
            let paths = directories
                .map(|it| it.join(&name))
                .filter(|it| it.exists());
            let mut candidates = paths.filter_map(|path| objects.at_path(&path).ok());
            let library = candidates.find(|library| library.arch() == program.arch());
            let is_new = |new: &Arc<Object>| !found.iter().any(|old| Arc::ptr_eq(old, new));
            found.extend(library.filter(is_new));
        }
    }
    found.split_off(1)
}

/// Returns the directories in an object's `DT_RUNPATH` and `DT_RPATH`.
fn own_directories(object: &Object) -> Vec<PathBuf> {
    let origin = object.path().parent().unwrap_or(Path::new("/"));
    let origin = origin.to_string_lossy();
    let mut directories = Vec::new();
    for list in object.dynamic_paths(&[DT_RUNPATH, DT_RPATH]).iter().take(2) {
        let list = list.to_string_lossy().replace("${ORIGIN}", &origin);
        directories.extend(std::env::split_paths(&list.replace("$ORIGIN", &origin)));
    }
    directories
}

/// Returns the directories in `/etc/ld.so.conf.d`, and then the loader's defaults.
fn system_directories() -> Vec<PathBuf> {
    let entries = fs::read_dir("/etc/ld.so.conf.d").into_iter().flatten();
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();
    let mut directories = Vec::new();
    for text in files.iter().flat_map(fs::read_to_string) {
        let lines = text.lines().map(str::trim);
        directories.extend(lines.filter(|it| it.starts_with('/')).map(PathBuf::from));
    }
    directories.extend(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(PathBuf::from));
    directories
}
