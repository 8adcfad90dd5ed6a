//! Installs the tools that a task lacks, and says so.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Once;

use anyhow::{Context, Result, anyhow, bail};

use crate::builds::Builds;
use crate::shell::{Run, Variables, as_root_with, cache_dir, cargo, on_path, say};

pub const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";
const BPF_LINKER: &str = "0.13.0";

/// Installs whichever of these Debian packages are missing.
pub fn packages(wanted: &[&str]) -> Result<()> {
    if !on_path("apt-get") {
        bail!(
            "this needs Debian 12 or a container of it, with: {}",
            wanted.join(" ")
        );
    }
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .read()?;
    let has = |name: &str| {
        installed
            .lines()
            .any(|line| line == format!("{name} installed"))
    };
    let missing: Vec<&str> = wanted.iter().copied().filter(|name| !has(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    say(&format!(
        "installing Debian packages: {}",
        missing.join(" ")
    ));
    let variables = Variables::from([("DEBIAN_FRONTEND", "noninteractive".into())]);
    let apt = || as_root_with("apt-get", &variables);
    static UPDATE: Once = Once::new();
    // One unreachable third-party source fails the update, and need not stop the install.
    UPDATE.call_once(|| drop(apt().args(["update", "-qq"]).run()));
    apt()
        .args(["install", "-y", "-qq", "--no-install-recommends"])
        .args(&missing)
        .run()
        .with_context(|| format!("apt cannot install {}", missing.join(" ")))
}

/// Fails unless cargo has this subcommand, which a minimal Rust installation may lack.
pub fn cargo_subcommand(name: &str) -> Result<()> {
    let version = cargo().args([name, "--version"]).read();
    version.with_context(|| format!("`cargo {name}` is not installed"))?;
    Ok(())
}

/// Builds bpf-linker into the cache unless it is there, and returns its path.
pub fn bpf_linker() -> Result<PathBuf> {
    packages(&["llvm-22", "llvm-22-dev"])?;
    let root = cache_dir()?.join(format!("bpf-linker-{BPF_LINKER}"));
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        say(&format!(
            "building bpf-linker {BPF_LINKER} into {}",
            root.display()
        ));
        let path = format!("{LLVM_BIN}:{}", env::var("PATH").unwrap_or_default());
        cargo()
            .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER])
            .args(["--no-default-features", "--features", "llvm-22", "--root"])
            .arg(&root)
            .env("PATH", path)
            .run()
            .context("cargo cannot build bpf-linker")?;
    }
    Ok(linker)
}

pub fn rustc_version() -> Result<String> {
    let text = Command::new("rustc").arg("--version").read()?;
    Ok(text
        .split(' ')
        .nth(1)
        .context("rustc printed no version")?
        .to_owned())
}

/// Returns the compiler's own folder. Its `bin` works without rustup, and so for root too.
pub fn sysroot() -> Result<PathBuf> {
    let text = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    Ok(text.trim().into())
}

/// Installs a conda-forge package into the cache, and returns its prefix.
pub fn conda(name: &str, version: &str) -> Result<PathBuf> {
    let prefix = cache_dir()?.join(format!("{name}-{version}"));
    if !prefix.join("conda-meta/history").exists() {
        if !on_path("micromamba") {
            bail!("{name} {version} comes from conda-forge, which needs micromamba on PATH");
        }
        say(&format!(
            "installing {name} {version} from conda-forge into {}",
            prefix.display()
        ));
        Command::new("micromamba")
            .args(["create", "-y", "-q", "--no-deps", "-c", "conda-forge", "-p"])
            .arg(&prefix)
            .arg(format!("{name}={version}"))
            .run()
            .with_context(|| format!("micromamba cannot install {name} {version}"))?;
    }
    Ok(prefix)
}

/// Returns the `node` on PATH, if it can move its code to large pages. Debian's and conda-forge's
/// are built as shared libraries, which cannot.
pub fn node_with_large_pages() -> Result<PathBuf> {
    let mut node = Command::new("node");
    node.args(["--use-largepages=on", "-p", "process.execPath"]);
    let output = node.output().context("there is no `node` on PATH")?;
    if !output.status.success() || !output.stderr.is_empty() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("this needs a Node.js from nodejs.org: {}", complaint.trim());
    }
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// Returns the source of this compiler's standard library. If it is missing, rustup installs it, or
/// failing that micromamba.
pub fn rust_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let version = rustc_version()?;
    let own = sysroot()?.join(LIBRARY);
    let cached = cache_dir()?
        .join(format!("rust-src-{version}"))
        .join(LIBRARY);
    if !own.exists() && !cached.exists() {
        say("installing rust-src");
        let mut rustup = Command::new("rustup");
        if rustup
            .args(["component", "add", "rust-src"])
            .stderr(Stdio::null())
            .run()
            .is_err()
        {
            conda("rust-src", &version)
                .map_err(|error| anyhow!("rustup cannot add rust-src; {error}"))?;
        }
    }
    Ok(if own.exists() { own } else { cached })
}

/// Returns a cargo command that can build the standard library for another target on stable Rust.
pub fn cargo_building_std(builds: &Builds) -> Result<Command> {
    let mut command = builds.cargo();
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_source()?);
    Ok(command)
}
