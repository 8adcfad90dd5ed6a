//! Tests on programs that are compiled from `tests/programs/names`.

mod c;
mod debug_files;
mod downloads;
mod dwarf;
mod go;
mod hostile;
mod languages;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::debug::Debuginfod;
use super::{DebugSearch, Match, Object, Pattern, nearest_names};

const SHAPES: &str = "cc -O2 $SRC/shapes.c $SRC/twin.c";

/// A directory to build in.
struct BuildDir(TempDir);

impl BuildDir {
    fn new(script: &str) -> BuildDir {
        let dir = BuildDir(TempDir::new().unwrap());
        dir.run(script);
        dir
    }

    /// Runs a shell script, in which `$SRC` is the directory of the sources.
    fn run(&self, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-ec", script])
            .env(
                "SRC",
                Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/names"),
            )
            .current_dir(&self.0)
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn open(&self, name: &str) -> Object {
        self.open_as(name, &self.path(name), &DebugSearch::default())
    }

    fn open_as(&self, name: &str, seen_as: &Path, search: &DebugSearch) -> Object {
        let file = Arc::new(fs::File::open(self.path(name)).unwrap());
        Object::parse(file, seen_as, search, &Debuginfod::default()).unwrap()
    }
}

fn find(object: &Object, pattern: &str) -> Vec<Match> {
    Pattern::parse(pattern).unwrap().find(object)
}

fn only(object: &Object, pattern: &str) -> Match {
    let mut found = find(object, pattern);
    assert_eq!(found.len(), 1, "{pattern}: {found:?}");
    found.remove(0)
}

/// Sorted, with one for each address.
fn labels(object: &Object, pattern: &str) -> Vec<String> {
    let mut labels: Vec<_> = find(object, pattern).into_iter().map(|m| m.label).collect();
    labels.sort();
    labels
}

fn nearest(object: &Arc<Object>, pattern: &str) -> Vec<String> {
    nearest_names(
        &Pattern::parse(pattern).unwrap(),
        std::slice::from_ref(object),
    )
}
