//! The kernel's clocks.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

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

/// The CPU time of all threads of a process. A running thread's share lags by up to a tick.
#[expect(unsafe_code, reason = "rustix has no clock of another process")]
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: both pointers are to places of the right type.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
