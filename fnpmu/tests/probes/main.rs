//! Runs the `fnpmu` binary on programs whose answers are known.
//!
//! A test that needs more than a C compiler is ignored by plain `cargo test`, and its `#[ignore]`
//! lists its needs: `#[ignore = "needs root and all-platforms: run cargo xtask test"]`. From that
//! list xtask decides where the test runs. `docs/development.md` has the table of needs.
//!
//! A guest has busybox, libc and libstdc++, and no compiler. To cross-compile a test's programs,
//! xtask first runs the test on the host until it would start a process. So a test that runs in
//! guests compiles all its programs (C, C++ or assembly) before it starts anything.

mod rig;

mod budget;
mod capabilities;
mod commands;
mod config;
mod config_rig;
mod containers;
mod copies;
mod counting;
mod crowds;
mod daemon;
mod diff;
mod doctor;
mod drop_log;
mod endpoint;
mod fibers;
mod files;
mod fleet;
mod following;
mod go;
mod go_plugins;
mod groups;
mod guide;
mod harm_soak;
mod httpd;
mod hunt;
mod hunt_callers;
mod hunt_fleeting;
mod inside;
mod install;
mod launch;
mod levels;
mod losing;
mod memcached;
mod monitoring;
mod moved;
mod names;
mod names_files;
mod packaging;
mod paying;
mod pmu;
mod recording;
mod regions;
mod released;
mod reports;
mod safety;
mod shown_names;
mod slowest;
mod soak;
mod spellings;
mod sweep;
mod systemd;
mod tls;
mod top;
mod typing;
mod validate;
mod waits;
