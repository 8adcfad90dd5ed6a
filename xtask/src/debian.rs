//! Downloads from Debian's archive into the cache, with no privileges and no change to the system.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cache_dir, cached, lock, say};

const RELEASE: &str = "bookworm";
/// How long package lists are used. Older ones may name packages that the archive has replaced.
const LIST_LIFETIME: Duration = Duration::from_secs(3600);

/// Unpacks a binary package into the cache, and returns its folder. Unlike installing, this works
/// for any architecture and starts no service.
pub fn unpacked(package: &str, arch: &str) -> Result<PathBuf> {
    cached(&format!("{package}-{arch}"), |folder| {
        Archive::open(arch)?.unpack(package, folder)
    })
    .with_context(|| format!("apt cannot fetch Debian's {package} for {arch}"))
}

/// Returns the image of Debian's newest cloud kernel in a series such as 6.1.
pub fn kernel(series: &str, arch: &str) -> Result<PathBuf> {
    let folder = cached(&format!("linux-{series}-{arch}"), |folder| {
        let archive = Archive::open(arch)?;
        let prefix = format!("linux-image-{series}.");
        let names = archive
            .apt("apt-cache")
            .args(["pkgnames", &prefix])
            .read()?;
        let newest = names
            .lines()
            .filter(|name| name.ends_with(&format!("-cloud-{arch}-unsigned")))
            .max_by_key(|name| numbers(name))
            .with_context(|| format!("apt's sources have no Linux {series} for {arch}"))?;
        let files = folder.join("package");
        archive.unpack(newest, &files)?;
        let image = only_entry(&files.join("boot"), |name| name.starts_with("vmlinuz"))?;
        fs::rename(image, folder.join("vmlinuz"))?;
        Ok(fs::remove_dir_all(files)?)
    });
    let folder = folder.with_context(|| format!("apt cannot fetch Linux {series} for {arch}"))?;
    Ok(folder.join("vmlinuz"))
}

/// Unpacks a source package, with Debian's patches, and returns its folder inside `folder`.
pub fn source(package: &str, folder: &Path) -> Result<PathBuf> {
    let archive = Archive::open(&own_arch()?)?;
    let mut apt = archive.apt("apt-get");
    // Mirrors may lack the sources of security updates.
    let version = format!("{package}/{RELEASE}");
    apt.args(["source", &version]).current_dir(folder).read()?;
    let prefix = format!("{package}-");
    only_entry(folder, |name| name.starts_with(&prefix))
}

pub fn own_arch() -> Result<String> {
    let arch = Command::new("dpkg").arg("--print-architecture").read()?;
    Ok(arch.trim().to_owned())
}

/// A private apt state, for one architecture and for sources.
struct Archive {
    state: PathBuf,
    arch: String,
    _lock: File,
}

impl Archive {
    fn open(arch: &str) -> Result<Self> {
        let state = cache_dir()?.join(format!("apt-{arch}"));
        let archive = Self {
            _lock: lock(&state)?,
            arch: arch.to_owned(),
            state,
        };
        let stamp = archive.state.join("updated");
        let updated = fs::metadata(&stamp).and_then(|file| file.modified());
        let age = updated.ok().and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age > LIST_LIFETIME) {
            for folder in ["lists/partial", "archives/partial", "empty"] {
                fs::create_dir_all(archive.state.join(folder))?;
            }
            fs::write(archive.state.join("status"), "")?;
            fs::write(archive.state.join("sources.list"), sources()?)?;
            let mut apt = archive.apt("apt-get");
            apt.args(["update", "--error-on=any"]).run()?;
            fs::write(stamp, "updated")?;
        }
        Ok(archive)
    }

    fn apt(&self, tool: &str) -> Command {
        let (state, arch) = (self.state.display(), &self.arch);
        let mut command = Command::new(tool);
        if rustix::process::geteuid().is_root() {
            // apt's own user, `_apt`, cannot reach root's cache, and apt would warn at every
            // download.
            command.arg("-oAPT::Sandbox::User=root");
        }
        command.arg("-qq").args([
            format!("-oAPT::Architecture={arch}"),
            format!("-oAPT::Architectures={arch}"),
            format!("-oDir::State={state}"),
            format!("-oDir::State::status={state}/status"),
            format!("-oDir::Cache={state}"),
            format!("-oDir::Etc::SourceList={state}/sources.list"),
            format!("-oDir::Etc::SourceParts={state}/empty"),
        ]);
        command
    }

    fn unpack(&self, package: &str, folder: &Path) -> Result<()> {
        say(&format!("downloading Debian's {package} for {}", self.arch));
        fs::create_dir_all(folder)?;
        let mut apt = self.apt("apt-get");
        apt.args(["download", package]).current_dir(folder).run()?;
        let file = only_entry(folder, |name| name.ends_with(".deb"))?;
        Command::new("dpkg").arg("-x").args([&file, folder]).run()?;
        Ok(fs::remove_file(file)?)
    }
}

/// Returns a `sources.list` for binaries and sources from the Debian mirrors that this machine
/// uses.
fn sources() -> Result<String> {
    let configured = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format"])
        .arg("$(REPO_URI) $(RELEASE) $(COMPONENT)")
        .read()?;
    let suites = [
        format!(" {RELEASE} main"),
        format!(" {RELEASE}-security main"),
    ];
    let mirrors: BTreeSet<&str> = configured
        .lines()
        .filter(|line| suites.iter().any(|suite| line.ends_with(suite)))
        .collect();
    ensure!(
        !mirrors.is_empty(),
        "apt has no source for Debian {RELEASE}"
    );
    let lines = mirrors.iter().map(|it| format!("deb {it}\ndeb-src {it}\n"));
    Ok(lines.collect())
}

fn only_entry(folder: &Path, wanted: impl Fn(&str) -> bool) -> Result<PathBuf> {
    let mut entries = fs::read_dir(folder)?.flatten();
    let found = entries.find(|entry| wanted(&entry.file_name().to_string_lossy()));
    let found = found.with_context(|| format!("{} lacks an expected file", folder.display()))?;
    Ok(found.path())
}

/// Returns the numbers in a name, as a key by which version 10 sorts after version 9.
fn numbers(name: &str) -> Vec<u32> {
    let parts = name.split(|letter: char| !letter.is_ascii_digit());
    parts.filter_map(|part| part.parse().ok()).collect()
}
