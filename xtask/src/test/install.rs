//! Installs fnpmu in the two ways that users do, for the tests in `probes/install.rs` to run.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result};

use super::placement::{Place, among};
use super::{Args, Tally, build_tests, harness, root};
use crate::builds::Builds;
use crate::setup;
use crate::shell::{Run, emptied, say, which, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run(builds: &Builds, args: &Args, tally: &mut Tally) -> Result<()> {
    let built = build_tests(builds)?;
    let probes = built.probes()?;
    let ignored = harness::ignored(&probes.path, &args.filters)?;
    let tests = among(&ignored, Place::Installed);
    if tests.is_empty() {
        return Ok(());
    }

    // Outside the checkout, where cargo can find none of its files.
    let work = emptied(env::temp_dir().join(format!("fnpmu-install-{}", process::id())))?;
    let result = (|| {
        let tools = plain_toolchain(builds)?;
        let git = from_git(builds, &tools, &work)?;
        let package = from_package(builds, &tools, &work)?;
        let variables = vec![
            ("FNPMU_TEST_FROM_GIT", git.into()),
            ("FNPMU_TEST_FROM_PACKAGE", package.into()),
        ];
        root::as_superuser(probes, &tests, &[], &variables)
    })();
    fs::remove_dir_all(work)?;
    tally.add(result?);
    Ok(())
}

/// A whole PATH: Rust, a C compiler, and no BPF toolchain.
fn plain_toolchain(builds: &Builds) -> Result<PathBuf> {
    let folder = emptied(builds.folder.join("install/bin"))?;
    symlink(setup::sysroot()?.join("bin/rustc"), folder.join("rustc"))?;
    for tool in ["cc", "as", "ld", "ar"] {
        let path = which(tool).with_context(|| format!("{tool} is not on PATH"))?;
        symlink(path, folder.join(tool))?;
    }
    Ok(folder)
}

fn from_git(builds: &Builds, tools: &Path, work: &Path) -> Result<PathBuf> {
    say("installing from a git URL");
    // The working tree as one commit, so that what is not committed yet is tested too.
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
    let url = format!("file://{}", repository.display());
    install(builds, tools, &work.join("git"), &["--git", &url, "fnpmu"])
}

fn from_package(builds: &Builds, tools: &Path, work: &Path) -> Result<PathBuf> {
    say("installing from the output of cargo package");
    (builds.cargo())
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
    (builds.cargo().current_dir(&fnpmu))
        .args(["update", "--quiet", &patch, "fnpmu-common"])
        .run()?;
    let source = [&patch, "--path", &fnpmu];
    install(builds, tools, &work.join("package"), &source)
}

fn install(builds: &Builds, tools: &Path, root: &Path, source: &[&str]) -> Result<PathBuf> {
    // Unoptimised, so that the dependencies built for the other tests serve again.
    (builds.cargo().current_dir(emptied(root.to_owned())?))
        .args(["install", "--quiet", "--locked", "--debug", "--root", "."])
        .args(source)
        .env("PATH", tools)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .run()?;
    Ok(root.join("bin/fnpmu"))
}
