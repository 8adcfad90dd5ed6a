//! These tests compile the programs in `tests/programs/code` and plan probes for them.

mod assembly_arm64;
#[cfg(target_arch = "x86_64")]
mod assembly_x86;
mod compiled;
mod fixture;
mod languages;
mod mutation;
mod objdump;
mod process;
