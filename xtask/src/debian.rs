//! Downloads from Debian's archive into the cache, with no privileges and no change to the system.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cache_dir, cached, lock, say};

const RELEASE: &str = "bookworm";
/// Has the newest kernels.
const BACKPORTS: &str = "trixie-backports";
const TESTING: &str = "forky";
/// How long package lists are used. Older ones may name packages that the archive has replaced.
const LIST_LIFETIME: Duration = Duration::from_secs(3600);

/// Unpacks a binary package into the cache, and returns its folder. Unlike installing, this works
/// for any architecture and starts no service.
pub fn unpacked(package: &str, arch: &str) -> Result<PathBuf> {
    cached(&format!("{package}-{arch}"), |folder| {
        Archive::open(RELEASE, arch)?.unpack(package, folder)
    })
    .with_context(|| format!("apt cannot fetch Debian's {package} for {arch}"))
}

/// Unpacks a package of Debian's next release. Go programs from there run on this one's libc.
pub fn unpacked_from_testing(package: &str) -> Result<PathBuf> {
    cached(&format!("{package}-{TESTING}"), |folder| {
        Archive::open(TESTING, &own_arch()?)?.unpack(package, folder)
    })
    .with_context(|| format!("apt cannot fetch {package} from Debian {TESTING}"))
}

/// Returns the image of Debian's newest cloud kernel in a series such as 6.1, or of all series.
pub fn kernel(series: Option<&str>, arch: &str) -> Result<PathBuf> {
    let (suite, prefix, suffix) = match series {
        Some(series) => (RELEASE, format!("linux-image-{series}."), "-unsigned"),
        None => (BACKPORTS, "linux-binary-unsigned-".into(), ""),
    };
    let series = series.unwrap_or("newest");
    let folder = cached(&format!("linux-{series}-{arch}"), |folder| {
        let archive = Archive::open(suite, arch)?;
        let names = archive
            .apt("apt-cache")
            .args(["pkgnames", &prefix])
            .read()?;
        let newest = names
            .lines()
            .filter(|name| name.ends_with(&format!("-cloud-{arch}{suffix}")))
            .max_by_key(|name| numbers(name))
            .with_context(|| format!("apt's sources have no Linux {series} for {arch}"))?;
        let files = folder.join("package");
        archive.unpack(newest, &files)?;
        let place = match suite {
            RELEASE => files.join("boot"),
            _ => only_entry(&files.join("usr/lib/modules"), |_| true)?,
        };
        let image = only_entry(&place, |name| name.starts_with("vmlinuz"))?;
        fs::rename(image, folder.join("vmlinuz"))?;
        Ok(fs::remove_dir_all(files)?)
    });
    let folder = folder.with_context(|| format!("apt cannot fetch Linux {series} for {arch}"))?;
    Ok(folder.join("vmlinuz"))
}

/// Unpacks a source package, with Debian's patches, and returns its folder inside `folder`.
pub fn source(package: &str, folder: &Path) -> Result<PathBuf> {
    let archive = Archive::open(RELEASE, &own_arch()?)?;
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

/// A private apt state, for one suite and one architecture, and for sources.
struct Archive {
    state: PathBuf,
    arch: String,
    _lock: File,
}

impl Archive {
    fn open(suite: &str, arch: &str) -> Result<Self> {
        let state = cache_dir()?.join(format!("apt-{suite}-{arch}"));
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
            fs::write(archive.state.join("sources.list"), sources(suite)?)?;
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
fn sources(suite: &str) -> Result<String> {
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
    if suite != RELEASE {
        let addresses = mirrors.iter().filter_map(|it| it.strip_suffix(&suites[0]));
        return Ok(addresses
            .map(|it| format!("deb {it} {suite} main\n"))
            .collect());
    }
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
