//! One perf-event uprobe, for where `uprobe_multi` cannot serve. aya's have no semaphores.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fs, io};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::perf_event_open;

use super::prober::Spot;
use super::sys;

const PMU_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

/// The fields of `config`, from `enum perf_probe_config` in `kernel/events/core.c`.
const AT_RETURN_SHIFT: u32 = 0;
const SEMAPHORE_SHIFT: u32 = 32;

/// `thread` 0 is every process.
pub fn link(
    program: BorrowedFd,
    path: &CStr,
    spot: Spot,
    at_return: bool,
    thread: u32,
) -> Result<OwnedFd> {
    let pmu = fs::read_to_string(PMU_TYPE).with_context(|| format!("cannot read {PMU_TYPE}"))?;
    let semaphore = u32::try_from(spot.semaphore.map_or(0, |offset| offset.0))
        .context("its semaphore lies beyond the first 4 GiB of its file")?;
    let mut attr = perf_event_attr {
        type_: pmu.trim().parse()?,
        size: size_of::<perf_event_attr>() as u32,
        config: u64::from(at_return) << AT_RETURN_SHIFT | u64::from(semaphore) << SEMAPHORE_SHIFT,
        ..perf_event_attr::default()
    };
    attr.config2 = spot.offset.0;
    let event = open(attr, path, thread).context("`perf_event_open` failed")?;
    // The link keeps the event open.
    sys::link_perf_event(program, event.as_fd(), spot.cookie.0).context("`bpf_link_create` failed")
}

#[expect(unsafe_code, reason = "perf_event_open has no safe wrapper")]
fn open(mut attr: perf_event_attr, path: &CStr, thread: u32) -> io::Result<OwnedFd> {
    use std::os::fd::FromRawFd;
    attr.config1 = path.as_ptr() as u64;
    // An event needs a thread or a CPU. Its BPF program runs on all CPUs either way.
    let (thread, cpu) = match thread {
        0 => (-1, 0),
        thread => (thread as i32, -1),
    };
    // SAFETY: `attr` is as large as it says, and the path in it outlives the call.
    match unsafe { perf_event_open(&raw mut attr, thread, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    }
}
