//! Installs, builds or looks for what the tests on the host need, and tells them where it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};
use tempfile::TempDir;

use super::needs::{Need, Resource};
use super::tally::Lack;
use super::{install, libtest};
use crate::builds::{Artifacts, Builds};
use crate::guest::{Arch, Guest, Kernel};
use crate::servers::{self, Server};
use crate::shell::{Variables, as_root};
use crate::{debian, dist, setup};

/// Debian has only Go 1.19, and the format of Go's function table has changed since.
const CURRENT_GO: &str = "1.26.3";

pub struct Provisions<'a> {
    builds: &'a Builds,
    built: &'a Artifacts,
    /// Each resource is tried once.
    tried: BTreeMap<Resource, Outcome>,
    variables: Variables,
    /// Folders to put at the front of the tests' PATH.
    path: Vec<PathBuf>,
    /// Holds the installed copies of fnpmu until the tests are over.
    installed: Option<TempDir>,
}

enum Outcome {
    Provided,
    Lacking(Lack),
    /// The resource is made from this repository, so the fault is not the machine's.
    Broken(String),
}

impl<'a> Provisions<'a> {
    pub fn new(builds: &'a Builds, built: &'a Artifacts) -> Self {
        Self {
            builds,
            built,
            tried: BTreeMap::new(),
            variables: libtest::variables(),
            path: Vec::new(),
            installed: None,
        }
    }

    /// Provides what one test needs, and returns the first thing that this machine cannot have.
    pub fn provide(&mut self, needs: &[Need]) -> Result<Option<Lack>> {
        for &need in needs {
            match need {
                Need::Arch(arch) if arch != Arch::HOST => {
                    let reason = format!("this machine is not {}", arch.name());
                    return Ok(Some(Lack::Hardware(reason)));
                }
                Need::Resource(resource) => match self.outcome(resource) {
                    Outcome::Provided => {}
                    Outcome::Lacking(lack) => return Ok(Some(lack.clone())),
                    Outcome::Broken(error) => return Err(anyhow!(error.clone())),
                },
                _ => {}
            }
        }
        Ok(None)
    }

    /// The environment in which tests find what has been provided.
    pub fn variables(&self) -> Result<Variables> {
        let mut path = vec![setup::sysroot()?.join("bin")];
        path.extend(self.path.iter().cloned());
        path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        path.extend(["/usr/sbin".into(), "/sbin".into()]);
        let mut variables = self.variables.clone();
        variables.insert("PATH", env::join_paths(path)?);
        Ok(variables)
    }

    fn outcome(&mut self, resource: Resource) -> &Outcome {
        if !self.tried.contains_key(&resource) {
            let outcome = self.attempt(resource);
            self.tried.insert(resource, outcome);
        }
        &self.tried[&resource]
    }

    fn attempt(&mut self, resource: Resource) -> Outcome {
        let result = match resource {
            Resource::Arm64Gcc => setup::packages(&["g++-aarch64-linux-gnu"]),
            Resource::Bolt => self.install_bolt(),
            Resource::BoostContext => setup::packages(&["g++", "libboost-context-dev"]),
            Resource::Chromium => setup::packages(&["chromium"]),
            Resource::Clang => setup::packages(&["clang-22", "lld-22"]),
            Resource::Curl => setup::packages(&["curl"]),
            Resource::CurrentGo => self.fetch_current_go(),
            Resource::Deb => return Outcome::of_own_build(self.pack()),
            Resource::DebianClang => setup::packages(&["clang", "libomp5"]),
            Resource::Dwz => setup::packages(&["dwz"]),
            Resource::Gdb => setup::packages(&["gdb"]),
            Resource::Git => setup::packages(&["git"]),
            Resource::Go => setup::packages(&["golang-go"]),
            Resource::Gxx => setup::packages(&["g++"]),
            Resource::Httpd => self.build_server(&servers::HTTPD),
            Resource::InstalledCopy => return Outcome::of_own_build(self.install()),
            Resource::Libc6Dbg => setup::packages(&["libc6-dbg"]),
            Resource::Libpfm4 => setup::packages(&["libpfm4"]),
            Resource::Lld => setup::packages(&["lld-22"]),
            Resource::Memcached => self.build_server(&servers::MEMCACHED),
            Resource::Mold => setup::packages(&["mold"]),
            Resource::Node => self.find_node(),
            Resource::Openssl => setup::packages(&["openssl"]),
            Resource::Perf => setup::packages(&["linux-perf"]),
            Resource::PerfEventParanoid => check_perf_event_paranoid(),
            Resource::Postgres => self.unpack_postgres(),
            Resource::Prometheus => self.unpack_server("prometheus"),
            Resource::Prometheus3 => self.fetch_prometheus_3(),
            Resource::RealPmu => match setup::packages(&["linux-perf"]) {
                Ok(()) if !has_pmu() => {
                    return Outcome::Lacking(Lack::Hardware("this machine has no PMU".into()));
                }
                result => result,
            },
            Resource::Script => setup::packages(&["bsdutils"]),
            Resource::Squashfuse if !Path::new("/dev/fuse").exists() => {
                return Outcome::Lacking(Lack::Hardware("this machine has no /dev/fuse".into()));
            }
            Resource::Squashfuse => setup::packages(&["squashfuse", "squashfs-tools"]),
            Resource::Strace => setup::packages(&["strace"]),
            Resource::SystemdAnalyze => setup::packages(&["systemd"]),
            Resource::SystemdGuest => self.fetch_systemd_guest(),
            Resource::Tmux => setup::packages(&["tmux"]),
            Resource::VictoriaMetrics => self.unpack_server("victoria-metrics"),
            Resource::Xz => setup::packages(&["xz-utils"]),
        };
        match result {
            Ok(()) => Outcome::Provided,
            Err(error) => Outcome::Lacking(Lack::software(&error)),
        }
    }

    fn fetch_current_go(&mut self) -> Result<()> {
        let go = setup::conda("go", CURRENT_GO)?.join("go/bin/go");
        self.variables.insert("FNPMU_TEST_CURRENT_GO", go.into());
        Ok(())
    }

    /// BOLT looks for its run-time library beside the path that it was started by.
    fn install_bolt(&mut self) -> Result<()> {
        setup::packages(&["bolt-16"])?;
        let bolt = "/usr/lib/llvm-16/bin/llvm-bolt";
        self.variables.insert("FNPMU_TEST_BOLT", bolt.into());
        Ok(())
    }

    fn find_node(&mut self) -> Result<()> {
        let node = setup::node_with_large_pages()?;
        self.variables.insert("FNPMU_TEST_NODE", node.into());
        Ok(())
    }

    fn build_server(&mut self, server: &Server) -> Result<()> {
        let program = server.built()?;
        self.variables.insert(server.variable, program.into());
        Ok(())
    }

    fn unpack_postgres(&mut self) -> Result<()> {
        let [server, client] = servers::postgres()?;
        self.variables.insert("FNPMU_TEST_POSTGRES", server.into());
        (self.variables).insert("FNPMU_TEST_POSTGRES_CLIENT", client.into());
        Ok(())
    }

    /// Installing the package would start a server on every address.
    fn unpack_server(&mut self, package: &str) -> Result<()> {
        let folder = debian::unpacked(package, &debian::own_arch()?)?;
        self.path.push(folder.join("usr/bin"));
        Ok(())
    }

    fn fetch_prometheus_3(&mut self) -> Result<()> {
        let program = debian::unpacked_from_testing("prometheus")?.join("usr/bin/prometheus");
        self.variables
            .insert("FNPMU_TEST_PROMETHEUS_3", program.into());
        Ok(())
    }

    fn fetch_systemd_guest(&mut self) -> Result<()> {
        setup::packages(&["systemd", "cpio", "qemu-system-x86"])?;
        let busybox = debian::unpacked("busybox-static", "amd64")?.join("bin/busybox");
        let guest = Guest {
            arch: Arch::X86_64,
            kernel: Kernel::V6_12,
        };
        let kernel = guest.kernel_image()?;
        self.variables.insert("FNPMU_TEST_BUSYBOX", busybox.into());
        self.variables.insert("FNPMU_TEST_KERNEL", kernel.into());
        Ok(())
    }

    fn pack(&mut self) -> Result<()> {
        let folder = self.builds.folder.join("test-dist");
        let dist::Packages { deb, tarball } = dist::pack(self.built.fnpmu()?, &folder)?;
        self.variables.insert("FNPMU_TEST_DEB", deb.into());
        self.variables.insert("FNPMU_TEST_TARBALL", tarball.into());
        Ok(())
    }

    fn install(&mut self) -> Result<()> {
        // The folder is outside the checkout, so that cargo can find none of the checkout's files.
        let folder = TempDir::with_prefix("fnpmu-install-")?;
        let git = install::from_git(self.builds, folder.path())?;
        let package = install::from_package(self.builds, folder.path())?;
        self.variables.insert("FNPMU_TEST_FROM_GIT", git.into());
        self.variables
            .insert("FNPMU_TEST_FROM_PACKAGE", package.into());
        self.installed = Some(folder);
        Ok(())
    }
}

impl Outcome {
    fn of_own_build(result: Result<()>) -> Self {
        match result {
            Ok(()) => Self::Provided,
            Err(error) => Self::Broken(format!("{error:#}")),
        }
    }
}

fn check_perf_event_paranoid() -> Result<()> {
    let text = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?;
    let level: i32 = text.trim().parse()?;
    ensure!(
        level > 0,
        "kernel.perf_event_paranoid is {level}, and must be above 0"
    );
    Ok(())
}

/// Asks perf, so that a fault in fnpmu cannot excuse its own tests.
fn has_pmu() -> bool {
    let mut perf = as_root("perf");
    perf.args(["stat", "-x,", "-e", "instructions:u", "true"]);
    perf.stdin(Stdio::inherit()).output().is_ok_and(|output| {
        let text = String::from_utf8_lossy(&output.stderr);
        let mut counts = text.lines().filter_map(|line| line.split(',').next());
        counts.any(|count| count.parse::<u64>().is_ok_and(|count| count > 0))
    })
}
