//! The door to the kernel: BPF, perf and ptrace. The only user of aya and of raw system calls.

pub mod counter;
mod gates;
mod hold;
mod instance;
mod link;
mod maps;
mod multi;
pub mod news;
mod pages;
pub mod privilege;
mod prober;
pub mod seccomp;
mod specimen;
mod sys;
mod table;

pub use hold::Held;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

pub use gates::{Alarm, Gates};
pub use instance::Instance;
pub use link::{Link, Reaper};
pub use maps::Maps;
pub use pages::share_pages;
pub use prober::{Prober, Program, Reach};
pub use specimen::{SPECIMENS, Specimen};

/// The time on the clock that BPF and perf records use, which no time namespace shifts.
pub fn monotonic_ns() -> u64 {
    static SHIFT_NS: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let line = offsets
            .lines()
            .find_map(|line| line.strip_prefix("monotonic"));
        let numbers = line
            .unwrap_or_default()
            .split_whitespace()
            .filter_map(|word| word.parse::<i64>().ok());
        numbers
            .zip([1_000_000_000, 1])
            .map(|(number, unit)| number * unit)
            .sum()
    });
    nanoseconds(ClockId::Monotonic).wrapping_sub(*SHIFT_NS as u64)
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_ns() -> u64 {
    nanoseconds(ClockId::ThreadCPUTime)
}

fn nanoseconds(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
