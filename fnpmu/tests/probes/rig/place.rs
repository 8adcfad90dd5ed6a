//! Where a test is running, as `cargo xtask test` tells it through the environment.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::{env, process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

pub(super) enum Place {
    Host,
    /// On the host, only to compile a guest's programs into this folder.
    Preparing(PathBuf),
    /// In a guest, whose programs are in this folder.
    Guest(PathBuf),
}

pub(super) fn place() -> Place {
    let folder = |name| env::var_os(name).map(PathBuf::from);
    folder("FNPMU_TEST_PREPARE")
        .map(Place::Preparing)
        .or_else(|| folder("FNPMU_TEST_GUEST").map(Place::Guest))
        .unwrap_or(Place::Host)
}

/// Exits with success if xtask is running this one test only to compile its programs.
pub(super) fn stop_if_preparing() {
    if let Place::Preparing(_) = place() {
        process::exit(0);
    }
}

/// The architecture that programs are compiled for.
pub fn arch() -> Arch {
    let name = env::var("FNPMU_TEST_ARCH");
    match name.as_deref().unwrap_or(env::consts::ARCH) {
        "x86_64" => Arch::X86_64,
        "aarch64" => Arch::Arm64,
        other => panic!("fnpmu does not run on {other}"),
    }
}

pub fn in_guest() -> bool {
    !matches!(place(), Place::Host)
}

/// Fails unless the test is in a guest. Call it after compiling, and before changing the system.
pub fn require_guest() {
    stop_if_preparing();
    assert!(
        in_guest(),
        "this test changes the system, so it runs only in a VM: run cargo xtask test"
    );
}

/// Scales a workload's size: a guest gets a hundredth of it, and at least 1.
pub fn scale(full: u64) -> u64 {
    if in_guest() { full.div_ceil(100) } else { full }
}

/// A path that `cargo xtask test` provides, such as `FNPMU_TEST_MEMCACHED`.
pub fn provided(variable: &str) -> PathBuf {
    let path = env::var_os(variable);
    let path = path.unwrap_or_else(|| panic!("{variable} is not set: run cargo xtask test"));
    path.into()
}

/// A TCP port on 127.0.0.1 that was free a moment ago.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap().port()
}
