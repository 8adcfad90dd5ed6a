//! A guest's only file system: busybox, the C and C++ libraries, fnpmu and its tests.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Arch;
use crate::builds::{Artifacts, Builds};
use crate::shell::{Run, Variables, say};
use crate::{debian, setup};

const LIBRARIES: [&str; 4] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"];

pub struct Image {
    root: PathBuf,
}

impl Image {
    /// Lays out everything but the test programs in an empty folder.
    pub fn new(arch: Arch, built: &Artifacts, root: PathBuf) -> Result<Self> {
        let image = Self { root };
        let gcc = format!("{}-linux-gnu-gcc", arch.rust_name());
        let library = |name: &str| -> Result<PathBuf> {
            let option = format!("-print-file-name={name}");
            Ok(Command::new(&gcc).arg(option).read()?.trim().into())
        };
        for name in LIBRARIES {
            image.add(&library(name)?, &format!("lib/{name}"))?;
        }
        let folder = arch.pick("lib64", "lib");
        let loader = arch.pick("ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1");
        image.add(&library(loader)?, &format!("{folder}/{loader}"))?;
        image.add(&busybox(arch)?, "bin/busybox")?;

        image.add(built.fnpmu()?, "bin/fnpmu")?;
        image.add(&built.probes()?.path, "bin/probes")?;

        let init = image.root.join("init");
        fs::write(&init, include_str!("init.sh"))?;
        fs::set_permissions(init, fs::Permissions::from_mode(0o755))?;
        fs::create_dir(image.programs())?;
        Ok(image)
    }

    pub fn programs(&self) -> PathBuf {
        self.root.join("programs")
    }

    /// Returns an initramfs that runs the test executable and powers off. The shell splits the
    /// variables and arguments at white space, so none may contain any.
    pub fn pack(&self, name: &str, variables: &Variables, arguments: &[&str]) -> Result<PathBuf> {
        let assignments = variables
            .iter()
            .map(|(name, value)| format!("{name}={}\n", value.display()));
        fs::write(self.root.join("variables"), String::from_iter(assignments))?;
        fs::write(self.root.join("arguments"), arguments.join("\n"))?;
        let archive = self.root.with_added_extension(format!("{name}.cpio"));
        Command::new("sh")
            .args(["-c", "find . | cpio -o --quiet --format=newc --owner=0:0"])
            .current_dir(&self.root)
            .stdout(File::create(&archive)?)
            .run()?;
        Ok(archive)
    }

    fn add(&self, source: &Path, name: &str) -> Result<()> {
        let path = self.root.join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::copy(source, path).with_context(|| format!("cannot copy {source:?}"))?;
        Ok(())
    }
}

/// Installs what `Image` and `cross_build` need for this architecture.
pub fn install_tools(arch: Arch) -> Result<()> {
    if arch != Arch::HOST {
        setup::rust_source()?;
        setup::packages(&[arch.pick("g++-x86-64-linux-gnu", "g++-aarch64-linux-gnu")])?;
    }
    setup::packages(&["cpio", "g++"])?;
    busybox(arch)?;
    Ok(())
}

fn busybox(arch: Arch) -> Result<PathBuf> {
    Ok(debian::unpacked("busybox-static", arch.debian_name())?.join("bin/busybox"))
}

/// Builds fnpmu and its tests for another architecture. The files last as long as `builds` is held.
pub fn cross_build(arch: Arch, builds: &Builds) -> Result<Artifacts> {
    say(&format!("building fnpmu for {} guests", arch.name()));
    let name = arch.rust_name();
    let target = format!("{name}-unknown-linux-gnu");
    let mut cargo = setup::cargo_building_std(builds)?;
    cargo
        .args([
            "test",
            "--locked",
            "--no-run",
            "--profile",
            "guest",
            "-Zbuild-std",
        ])
        .args([
            "--package",
            "fnpmu",
            "--test",
            "probes",
            "--target",
            &target,
        ])
        .arg(format!(
            "--config=target.{target}.linker='{name}-linux-gnu-gcc'"
        ));
    Artifacts::of(&mut cargo)
}
