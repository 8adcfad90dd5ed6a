//! Running other programs, and the folders that they work in.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Returns the folder for downloaded and built tools, which every clone shares.
///
/// - `bpf-linker-*` and `rust-src-*` are the BPF toolchain, and `go-*` is a current Go.
/// - `memcached` and `apache2` are built from Debian's source, with symbols.
/// - `prometheus-*`, `busybox-*` and `linux-*` are unpacked Debian packages. Delete a kernel to get
///   a newer one.
/// - `apt-*` are private package lists.
/// - `target-*` hold the builds of guests and of whole runs, so that a fresh clone compiles no
///   dependency. One clone at a time uses each.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("there is no cache folder: set HOME or XDG_CACHE_HOME")?;
    Ok(base.join("fnpmu-dev"))
}

/// Keeps other runs away from a folder in the cache until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    fs::create_dir_all(cache_dir()?)?;
    let file = File::create(folder.with_added_extension("lock"))?;
    if file.try_lock().is_err() {
        say(&format!("waiting for another run's {}", folder.display()));
        file.lock()?;
    }
    Ok(file)
}

/// Returns a folder in the cache. Unless `fill` has succeeded for it before, the folder is emptied
/// and `fill` is called.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache_dir()?.join(name);
    let (_held, stamp) = (lock(&folder)?, folder.join(".complete"));
    if !stamp.exists() {
        fill(&emptied(folder.clone())?)?;
        fs::write(stamp, "")?;
    }
    Ok(folder)
}

pub fn emptied(folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(&folder).with_context(|| format!("cannot empty {folder:?}"))?;
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {folder:?}"))?;
    Ok(folder)
}

/// Returns a command that runs cargo at the top of the workspace.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(workspace());
    // `cargo run` set these variables for xtask itself. Build scripts that watch them would run
    // again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// Environment variables, by name.
pub type Variables = BTreeMap<&'static str, OsString>;

/// A command that runs `program` as root, through sudo unless this is root already.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    as_root_with(program, &Variables::new())
}

/// Like `as_root`, and sets `variables`, which sudo would remove from the command's environment.
pub fn as_root_with(program: impl AsRef<OsStr>, variables: &Variables) -> Command {
    let mut command = if rustix::process::geteuid().is_root() {
        Command::new("env")
    } else {
        let mut sudo = Command::new("sudo");
        sudo.arg("env");
        sudo
    };
    for (name, value) in variables {
        command.arg([OsStr::new(name), value].join(OsStr::new("=")));
    }
    command.arg(program);
    command
}

pub fn which(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

pub fn on_path(program: &str) -> bool {
    which(program).is_some()
}

pub fn say(step: &str) {
    eprintln!("==> {step}");
}

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// Does what `run` does, and returns the standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .status()
            .with_context(|| format!("cannot start {self:?}"))?;
        ensure!(status.success(), "{self:?} failed: {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start {self:?}"))?;
        ensure!(
            output.status.success(),
            "{self:?} failed: {}",
            output.status
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
