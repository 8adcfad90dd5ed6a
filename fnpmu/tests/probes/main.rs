//! Runs the `fnpmu` binary on programs whose answers are known.
//!
//! A test that needs root is `#[ignore = "needs root: run cargo xtask test"]`. That command runs
//! it on this machine, unless a word in its name or its module's name says otherwise:
//!
//! | Word | Where it runs |
//! |---|---|
//! | `everywhere` | on this machine and in the guests |
//! | `vm_only` | in every guest; for tests that change the system, after [`rig::require_guest`] |
//! | `x86_only`, `arm_only` | beside either of those: on that architecture alone |
//! | `emulated_pmu` | in the arm64 guests, with one CPU and exact instruction counts |
//! | `real_pmu` | on this machine, if it has a PMU |
//!
//! A guest has busybox, libc and libstdc++, and no compiler. Its tests are first run here as far
//! as the first process that they start, to cross-compile their programs. So such a test compiles
//! all its programs (C, C++ or assembly) before it starts anything.

mod rig;

mod budget;
mod capabilities;
mod commands;
mod config;
mod config_rig;
mod containers;
mod counting;
mod diff;
mod doctor;
mod endpoint;
mod fleet;
mod following;
mod go;
mod guide;
mod httpd;
mod hunt;
mod hunt_fleeting;
mod inside;
mod install;
mod memcached;
mod names;
mod names_files;
mod packaging;
mod pmu;
mod recording;
mod regions;
mod safety;
mod slowest;
mod soak;
mod sweep;
mod top;
