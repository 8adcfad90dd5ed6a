//! Cargo's target folders, and the executables that it leaves in them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::setup::rustc_version;
use crate::shell::{Run, cache_dir, cargo, lock, target_dir, workspace};

pub struct Builds {
    pub folder: PathBuf,
    _lock: Option<File>,
}

impl Builds {
    /// The folder that plain cargo uses.
    pub fn own() -> Self {
        Self {
            folder: target_dir(),
            _lock: None,
        }
    }

    /// A folder in the cache, so that a fresh clone need not compile its dependencies. No other
    /// clone can use it until this is dropped.
    pub fn shared(name: &str) -> Result<Self> {
        let folder = cache_dir()?.join(format!("target-{name}-{}", rustc_version()?));
        let held = lock(&folder)?;
        // Cargo tells sources apart by their times alone, and would take another clone's newer
        // build for this one's.
        let (stamp, clone) = (folder.join("clone"), workspace().as_os_str());
        if fs::read(&stamp).ok().as_deref() != Some(clone.as_encoded_bytes()) {
            forget_workspace(&folder, 3)?;
            fs::create_dir_all(&folder)?;
            fs::write(stamp, clone.as_encoded_bytes())?;
        }
        Ok(Self {
            folder,
            _lock: Some(held),
        })
    }

    /// Makes cargo compile the workspace's crates anew in the next debug build. What it has built
    /// stays in place until then.
    pub fn invalidate_workspace(&self) -> Result<()> {
        forget_workspace(&self.folder.join("debug/.fingerprint"), 0)
    }

    pub fn cargo(&self) -> Command {
        let mut command = cargo();
        command.env("CARGO_TARGET_DIR", &self.folder);
        command
    }
}

/// Removes what was built from the workspace, and keeps the dependencies. `cargo clean` would need
/// one call for each profile and target.
fn forget_workspace(folder: &Path, depth: u32) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        let name = name.to_string_lossy();
        let ours = (["fnpmu", "libfnpmu", "probes-", "xtask"].iter()).any(|n| name.starts_with(n));
        match (ours, entry.file_type()?.is_dir()) {
            (true, true) => fs::remove_dir_all(path)?,
            (true, false) => fs::remove_file(path)?,
            (false, true) if depth > 0 => forget_workspace(&path, depth - 1)?,
            (false, _) => {}
        }
    }
    Ok(())
}

pub struct Executable {
    /// Cargo's name for the target.
    pub name: String,
    pub path: PathBuf,
    /// The folder of its package, where cargo would run it.
    pub package: PathBuf,
    pub is_test: bool,
}

pub struct Artifacts {
    pub executables: Vec<Executable>,
}

impl Artifacts {
    /// Runs a cargo command that builds, and collects the executables that it reports.
    pub fn of(build: &mut Command) -> Result<Self> {
        let messages = build.arg("--message-format=json-render-diagnostics");
        let executables = messages.read()?;
        let executables = executables.lines().filter_map(|line| {
            let message: Value = serde_json::from_str(line).ok()?;
            let manifest = Path::new(message["manifest_path"].as_str()?);
            Some(Executable {
                name: message["target"]["name"].as_str()?.to_owned(),
                path: message["executable"].as_str()?.into(),
                package: manifest.parent()?.to_owned(),
                is_test: message["profile"]["test"].as_bool()?,
            })
        });
        let executables = executables.collect();
        Ok(Self { executables })
    }

    pub fn fnpmu(&self) -> Result<&Path> {
        Ok(&self.find("fnpmu", false)?.path)
    }

    /// Returns the executable of the black-box tests in `fnpmu/tests/probes`.
    pub fn probes(&self) -> Result<&Executable> {
        self.find("probes", true)
    }

    fn find(&self, name: &str, is_test: bool) -> Result<&Executable> {
        let mut all = self.executables.iter();
        all.find(|each| each.name == name && each.is_test == is_test)
            .with_context(|| format!("cargo did not build {name}"))
    }
}
