//! These tests compile the programs in `tests/programs/code` and plan probes for them.

mod assembly_arm64;
#[cfg(target_arch = "x86_64")]
mod assembly_x86;
mod compiled;
#[cfg(target_arch = "x86_64")]
mod epilogues;
mod fixture;
mod guards;
mod languages;
mod mutation;
mod objdump;
mod process;
#[cfg(target_arch = "x86_64")]
mod single_step;
