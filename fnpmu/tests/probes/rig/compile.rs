//! Compiles the programs in `tests/programs`, each test into a folder of its own.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs};

use tempfile::TempDir;

use super::place::{Arch, Place, arch, place};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// Compiles one source, such as `counting/rounds.c`, into a new private folder.
pub fn compile(source: &str, flags: &[&str]) -> Program {
    Scratch::new().compile(source, flags)
}

/// A private folder, so that file-wide probes touch no other test. It lasts as long as any
/// program in it.
#[derive(Clone)]
pub struct Scratch {
    folder: Arc<TempDir>,
    /// A hash of every compilation in this folder so far, which names a program among those
    /// prepared for a guest. It covers them all because a program depends on the libraries built
    /// before it.
    history: Arc<Mutex<DefaultHasher>>,
}

/// A compiled file, which serves as its own path.
#[derive(Clone)]
pub struct Program {
    path: PathBuf,
    pub scratch: Scratch,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("fnpmu-test-").unwrap();
        // Some tests run as nobody.
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self {
            folder: Arc::new(folder),
            history: Arc::default(),
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The path of a file in this folder, as text for a command line.
    pub fn file(&self, name: &str) -> String {
        self.path().join(name).to_str().unwrap().to_owned()
    }

    /// Compiles a source into this folder. The program is named after its source.
    pub fn compile(&self, source: &str, flags: &[&str]) -> Program {
        let stem = Path::new(source).file_stem().unwrap();
        self.compile_as(stem.to_str().unwrap(), source, flags)
    }

    /// Compiles a source into the file `name`. The source's extension picks the compiler, which
    /// optimises unless `flags` say otherwise. It runs in this folder, so `-L. -lname
    /// -Wl,-rpath,$ORIGIN` finds an earlier library. A flag such as `@/pmu/lengths.S` names a
    /// further source. For Go, a flag such as `CGO_ENABLED=0` sets an environment variable. For
    /// C and C++, `CC=clang` chooses another compiler.
    pub fn compile_as(&self, name: &str, source: &str, flags: &[&str]) -> Program {
        let path = self.path().join(name);
        let key = {
            let mut history = self.history.lock().unwrap();
            (name, source, flags).hash(&mut *history);
            format!("{:016x}", history.finish())
        };
        match place() {
            Place::Host => self.run_compiler(&path, source, flags),
            Place::Preparing(store) => {
                self.run_compiler(&path, source, flags);
                fs::copy(&path, store.join(key)).unwrap();
            }
            Place::Guest(store) => {
                // `cp` makes the copy, so that this process never holds the file open for writing.
                // A child of another test could inherit that descriptor, and running the program
                // would fail with ETXTBSY.
                let copy = Command::new("cp").arg(store.join(key)).arg(&path).status();
                assert!(
                    copy.unwrap().success(),
                    "{source} {flags:?} was not prepared: compile before starting any process"
                );
            }
        }
        Program {
            path,
            scratch: self.clone(),
        }
    }

    fn run_compiler(&self, output: &Path, source: &str, flags: &[&str]) {
        let mut command = compiler(output, &Path::new(SOURCES).join(source), flags);
        let result = command.current_dir(self.path()).output();
        let result = result.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let errors = String::from_utf8_lossy(&result.stderr);
        assert!(result.status.success(), "{command:?} failed:\n{errors}");
    }
}

fn compiler(output: &Path, source: &Path, flags: &[&str]) -> Command {
    let flags = flags.iter().map(|flag| match flag.strip_prefix("@/") {
        Some(source) => format!("{SOURCES}/{source}"),
        None => (*flag).to_owned(),
    });
    let mut command;
    match source.extension().and_then(OsStr::to_str) {
        Some("rs") => {
            command = Command::new("rustc");
            command.args(["--edition=2024", "-Copt-level=2", "-o"]);
            command.args([output, source]).args(flags);
        }
        Some("go") => {
            command = Command::new("go");
            command.env("GOTOOLCHAIN", "local");
            command.args(["build", "-o"]).arg(output);
            for flag in flags {
                match flag.split_once('=').filter(|_| !flag.starts_with('-')) {
                    Some((name, value)) => command.env(name, value),
                    None => command.arg(&flag),
                };
            }
            command.arg(source);
        }
        extension => {
            let cpp = matches!(extension, Some("cc" | "cpp"));
            let machine = match arch() {
                Arch::X86_64 => "x86_64",
                Arch::Arm64 => "aarch64",
            };
            let driver = if cpp { "g++" } else { "gcc" };
            let (chosen, flags): (Vec<_>, Vec<_>) = flags.partition(|it| it.starts_with("CC="));
            let gnu = format!("{machine}-linux-gnu-{driver}");
            command = Command::new(chosen.first().map_or(&*gnu, |it| &it[3..]));
            command.args(["-O2", "-pthread", "-D_GNU_SOURCE", "-I", SOURCES, "-o"]);
            command.args([output, source]).args(flags);
        }
    }
    command
}

impl Program {
    /// Its path as text, for a command line.
    pub fn text(&self) -> &str {
        self.path.to_str().unwrap()
    }
}

impl Deref for Program {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl AsRef<OsStr> for Program {
    fn as_ref(&self) -> &OsStr {
        self.path.as_os_str()
    }
}

impl AsRef<Path> for Program {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}
