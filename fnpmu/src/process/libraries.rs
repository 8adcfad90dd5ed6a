//! The libraries that a program will load, for when it is not running yet.
//!
//! This follows the file alone. What the environment changes is found once a process maps it.

use std::fs;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use super::Objects;
use crate::binary::{MAX_LIBRARIES, Object};

pub fn libraries_of(program: &Arc<Object>, objects: &mut Objects) -> Vec<Arc<Object>> {
    // It is in another root, where these directories hold other files.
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
            let paths = own
                .iter()
                .chain(&inherited)
                .chain(&system)
                .map(|directory| directory.join(&name));
            let mut candidates = paths
                .filter(|path| path.exists())
                .filter_map(|path| objects.at_path(&path).ok());
            let library = candidates.find(|library| library.arch() == program.arch());
            found.extend(
                library.filter(|library| !found.iter().any(|old| Arc::ptr_eq(old, library))),
            );
        }
    }
    found.split_off(1)
}

fn own_directories(object: &Object) -> Vec<PathBuf> {
    let origin = object
        .path()
        .parent()
        .unwrap_or(Path::new("/"))
        .to_string_lossy();
    let lists = object.dynamic_paths(&[DT_RUNPATH, DT_RPATH]);
    let expand = |list: &PathBuf| {
        list.to_string_lossy()
            .replace("${ORIGIN}", &origin)
            .replace("$ORIGIN", &origin)
    };
    lists
        .iter()
        .take(2)
        .flat_map(|list| std::env::split_paths(&expand(list)).collect::<Vec<_>>())
        .collect()
}

fn system_directories() -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir("/etc/ld.so.conf.d")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    files.sort();
    let texts: Vec<_> = files
        .iter()
        .filter_map(|file| fs::read_to_string(file).ok())
        .collect();
    let configured = texts
        .iter()
        .flat_map(|text| text.lines())
        .map(str::trim)
        .filter(|line| line.starts_with('/'));
    configured
        .chain(["/lib64", "/usr/lib64", "/lib", "/usr/lib"])
        .map(PathBuf::from)
        .collect()
}
