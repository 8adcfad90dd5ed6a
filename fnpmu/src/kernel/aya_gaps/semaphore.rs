//! A perf-event uprobe that raises a USDT marker's semaphore.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::{fs, io};

use anyhow::{Context, Result};
use aya_obj::generated::{bpf_attach_type, bpf_cmd};
use perf_event_open_sys::bindings::perf_event_attr;

use super::bpf_descriptor;
use crate::binary::FileOffset;
use crate::kernel::perf;
use crate::kernel::prober::Uprobe;

const PMU_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
/// `PERF_UPROBE_REF_CTR_OFFSET_SHIFT`, from `enum perf_probe_config` in kernel/events/core.c.
const SEMAPHORE_SHIFT: u32 = 32;

/// Runs `program` at `point`, in the process of `thread` or else in all. Returns the link.
pub fn attach_with_semaphore(
    program: BorrowedFd,
    path: &CStr,
    point: Uprobe,
    semaphore: FileOffset,
    is_uretprobe: bool,
    thread: Option<u32>,
) -> Result<OwnedFd> {
    let pmu = fs::read_to_string(PMU_TYPE).with_context(|| format!("cannot read {PMU_TYPE}"))?;
    let semaphore = u32::try_from(semaphore.0)
        .context("its semaphore lies beyond the first 4 GiB of its file")?;
    let mut attr = perf_event_attr {
        type_: pmu.trim().parse()?,
        config: u64::from(semaphore) << SEMAPHORE_SHIFT | u64::from(is_uretprobe),
        ..perf_event_attr::default()
    };
    attr.config1 = path.as_ptr() as u64;
    attr.config2 = point.offset.0;
    // An event needs a thread or a CPU. Its BPF program runs on all CPUs either way.
    let event = perf::open(attr, thread, thread.is_none().then_some(0), None);
    let event = event
        .map_err(io::Error::from)
        .context("`perf_event_open` failed")?;

    #[repr(C)]
    struct Attr {
        prog_fd: i32,
        target_fd: i32,
        attach_type: u32,
        flags: u32,
        cookie: u64,
    }
    let mut attr = Attr {
        prog_fd: program.as_raw_fd(),
        target_fd: event.as_raw_fd(),
        attach_type: bpf_attach_type::BPF_PERF_EVENT as u32,
        flags: 0,
        cookie: point.cookie.0,
    };
    // SAFETY: `attr` holds no address. The link keeps the event open.
    unsafe { bpf_descriptor(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
        .context("`bpf_link_create` failed")
}
