//! The door to the kernel: BPF, perf and ptrace. The only user of aya and of raw system calls.

pub mod counter;
mod hold;
mod instance;
mod link;
mod maps;
mod multi;
pub mod news;
mod pages;
pub mod privilege;
pub mod seccomp;
mod specimen;
mod sys;
mod table;

pub use hold::Held;
pub use instance::{Instance, Program, Reach};
pub use link::{Link, Reaper};
pub use maps::Maps;
pub use pages::share_pages;
pub use specimen::{SPECIMENS, Specimen};

/// The time on the clock that BPF and perf records use.
pub fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
