//! Builds the BPF objects, with the same bytes on every machine that has the same compiler.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::builds::Builds;
use crate::setup::{self, LLVM_BIN};
use crate::shell::{Run, say, workspace};

/// Each binary of the BPF crate, and where it is committed.
const OBJECTS: [(&str, &str); 2] = [
    ("fnpmu-ebpf", "fnpmu/bpf/fnpmu.bpf.o"),
    ("fnpmu-guard", "fnpmu/bpf/guard.bpf.o"),
];
const WRAPPER: &str = "xtask/src/rustc-for-bpf.sh";
const TARGET: &str = "bpfel-unknown-none";

/// Installs what `cargo` below needs beyond stable Rust.
pub fn install_toolchain() -> Result<()> {
    setup::rust_source()?;
    setup::bpf_linker()?;
    Ok(())
}

/// Fails unless this is the release of Rust that builds the committed object. Another release
/// gives other bytes.
pub fn require_same_compiler() -> Result<()> {
    let (wanted, found) = (env!("CARGO_PKG_RUST_VERSION"), setup::rustc_version()?);
    ensure!(
        found.starts_with(&format!("{wanted}.")),
        "it is built with Rust {wanted}, and this is {found}"
    );
    Ok(())
}

/// Returns a command that runs a cargo subcommand on the BPF crate.
pub fn cargo(builds: &Builds, subcommand: &str) -> Result<Command> {
    let mut flags = vec![
        // Only aya's bindings look at this. The programs pick their registers at load time.
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // Without this, zeroing even two words calls a `memset` that goes byte by byte.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
        // Cargo does not watch a wrapper, but rebuilds when a flag changes.
        format!("--cfg=wrapper_{:x}", fingerprint(WRAPPER)?),
        format!("-Clinker={}", setup::bpf_linker()?.display()),
        format!("--remap-path-prefix={}=fnpmu", workspace().display()),
        format!(
            "--remap-path-prefix={}=library",
            setup::rust_source()?.display()
        ),
    ];
    for registry in registries()? {
        flags.push(format!("--remap-path-prefix={}=crates", registry.display()));
    }
    let mut command = setup::cargo_building_std(builds)?;
    command
        .args([
            subcommand,
            "--locked",
            "--package",
            "fnpmu-ebpf",
            "--features",
            "bpf",
        ])
        .args(["--profile", "bpf", "--target", TARGET, "-Zbuild-std=core"])
        .env("RUSTC_WRAPPER", workspace().join(WRAPPER))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

fn fingerprint(file: &str) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(workspace().join(file))?);
    Ok(hasher.finish())
}

/// The folders that hold downloaded crates.
fn registries() -> Result<Vec<PathBuf>> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cargo")))
        .context("cannot find cargo's folder: set CARGO_HOME")?;
    let folders = fs::read_dir(home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten();
    Ok(folders.map(|entry| entry.path()).collect())
}

pub fn build(builds: &Builds, check: bool) -> Result<()> {
    say("building the BPF objects");
    cargo(builds, "build")?.run()?;
    let folder = builds.folder.join(TARGET).join("bpf");
    for (binary, name) in OBJECTS {
        commit(&folder.join(binary), name, check)?;
    }
    Ok(())
}

/// Strips `linked`, and writes it to `name` in the workspace. With `check` it only compares them.
fn commit(linked: &Path, name: &str, check: bool) -> Result<()> {
    let stripped = linked.with_extension("o");
    Command::new(Path::new(LLVM_BIN).join("llvm-objcopy"))
        .arg("--strip-debug")
        .args([linked, &stripped])
        .run()?;

    let (object, committed) = (fs::read(stripped)?, workspace().join(name));
    if fs::read(&committed).is_ok_and(|old| old == object) {
        return Ok(());
    }
    ensure!(
        !check,
        "{name} differs from its source: run `cargo xtask ebpf` with Rust {} (this is {}) and commit the result",
        env!("CARGO_PKG_RUST_VERSION"),
        setup::rustc_version()?,
    );
    fs::create_dir_all(committed.with_file_name(""))?;
    fs::write(&committed, object).with_context(|| format!("cannot write {name}"))
}
