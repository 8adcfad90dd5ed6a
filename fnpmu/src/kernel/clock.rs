//! The kernel's clocks.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// The time on the clock of BPF and of perf records, which no time namespace shifts
/// (`bpf_ktime_get_ns` in kernel/bpf/helpers.c).
pub fn monotonic_ns() -> u64 {
    static SHIFT_NS: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset_ns = || {
            let line = offsets
                .lines()
                .find_map(|it| it.strip_prefix("monotonic"))?;
            let mut fields = line.split_whitespace().flat_map(str::parse::<i64>);
            Some(fields.next()? * 1_000_000_000 + fields.next()?)
        };
        offset_ns().unwrap_or(0)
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

/// The CPU time of all threads of a process. A running thread's share lags by up to a tick
/// (`thread_group_cputime` in kernel/sched/cputime.c).
#[expect(unsafe_code, reason = "rustix has no clock of another process")]
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: both pointers are to places of the right type.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
