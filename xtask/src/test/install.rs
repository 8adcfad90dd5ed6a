//! Installs fnpmu in the two ways that users do, for the tests in `probes/install.rs` to run.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::builds::Builds;
use crate::setup;
use crate::shell::{Run, emptied, say, which, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Returns a folder to use as the whole PATH. It has Rust and a C compiler, and no BPF toolchain.
fn plain_toolchain(builds: &Builds) -> Result<PathBuf> {
    let folder = emptied(builds.folder.join("install/bin"))?;
    symlink(setup::sysroot()?.join("bin/rustc"), folder.join("rustc"))?;
    for tool in ["cc", "as", "ld", "ar"] {
        let path = which(tool).with_context(|| format!("{tool} is not on PATH"))?;
        symlink(path, folder.join(tool))?;
    }
    Ok(folder)
}

/// Installs under `work` from a git URL, and returns the binary's path.
pub fn from_git(builds: &Builds, work: &Path) -> Result<PathBuf> {
    say("installing from a git URL");
    // The working tree becomes one commit of a new repository, so uncommitted changes are tested.
    let repository = emptied(builds.folder.join("install/repository"))?;
    let git = |args: &[&str]| {
        Command::new("git")
            .args(["-c", "user.name=test", "-c", "user.email=test@localhost"])
            .args(args)
            .current_dir(workspace())
            .env("GIT_DIR", repository.join(".git"))
            .env("GIT_WORK_TREE", workspace())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env_remove("GIT_INDEX_FILE")
            .read()
    };
    git(&["init", "--initial-branch=main"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--message=Snapshot"])?;
    // Cargo takes the sources under its home never to change, and would install an earlier build.
    builds.invalidate_workspace()?;
    let url = format!("file://{}", repository.display());
    install(builds, &work.join("git"), &["--git", &url, "fnpmu"])
}

/// Installs under `work` from the crates that would be published, and returns the binary's path.
pub fn from_package(builds: &Builds, work: &Path) -> Result<PathBuf> {
    say("installing from the output of cargo package");
    builds
        .cargo()
        .args(["package", "--quiet", "--locked", "--no-verify"])
        .args(["--allow-dirty", "-p", "fnpmu-common", "-p", "fnpmu"])
        .run()?;
    let unpack = |name: &str| -> Result<String> {
        let file = format!("package/{name}-{VERSION}.crate");
        // The archive's own times are fixed, and would make an earlier build look current.
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--touch", "--file"]);
        tar.arg(builds.folder.join(file)).current_dir(work).run()?;
        Ok(format!("{}/{name}-{VERSION}", work.display()))
    };
    let (common, fnpmu) = (unpack("fnpmu-common")?, unpack("fnpmu")?);
    let patch = format!("--config=patch.crates-io.fnpmu-common.path={common:?}");
    builds
        .cargo()
        .current_dir(&fnpmu)
        .args(["update", "--quiet", &patch, "fnpmu-common"])
        .run()?;
    let source = [&patch, "--path", &fnpmu];
    install(builds, &work.join("package"), &source)
}

fn install(builds: &Builds, root: &Path, source: &[&str]) -> Result<PathBuf> {
    // A debug build reuses the dependencies that were compiled for the other tests.
    builds
        .cargo()
        .current_dir(emptied(root.to_owned())?)
        .args(["install", "--quiet", "--locked", "--debug", "--root", "."])
        .args(source)
        .env("PATH", plain_toolchain(builds)?)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .run()?;
    Ok(root.join("bin/fnpmu"))
}
