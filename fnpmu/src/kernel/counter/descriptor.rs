//! The perf events that count, and what can be done with one descriptor.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::ioctls;
use rustix::io::{Errno, Result, read};

use crate::event::Encoding;
use crate::kernel::perf::{self, last_errno};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    /// How long the event has been on its PMU.
    pub running_ns: u64,
    /// How long it has been enabled, and waiting for a counter.
    pub idle_ns: u64,
}

impl Reading {
    fn of([count, enabled_ns, running_ns]: [u64; 3]) -> Self {
        Self {
            count,
            running_ns,
            idle_ns: enabled_ns.saturating_sub(running_ns),
        }
    }
}

/// One event on one CPU, or in one thread.
#[derive(Debug)]
pub struct Counter(OwnedFd);

impl Counter {
    /// Opens a disabled counter of all threads on `cpu`. It is pinned, so the kernel evicts it
    /// rather than multiplex it (`merge_sched_in` in kernel/events/core.c).
    pub fn open(encoding: &Encoding, cpu: u32) -> Result<Self> {
        let mut attr = perf_event_attr::default();
        attr.set_pinned(1);
        Self::open_with(attr, encoding, None, cpu)
    }

    /// Opens a disabled, flexible counter of the calling thread, on one CPU or on all.
    pub(super) fn of_this_thread(encoding: &Encoding, cpu: Option<u32>) -> Result<Self> {
        Self::open_in(perf_event_attr::default(), encoding, Some(0), cpu, None)
    }

    /// Starts flexible counters of all threads on `cpu`, which run all together or not at all.
    pub(super) fn start_group(encodings: &[&Encoding], cpu: u32) -> Result<Vec<Self>> {
        let mut group = Vec::<Self>::new();
        for encoding in encodings {
            let (attr, leader) = (perf_event_attr::default(), group.first().map(Self::as_fd));
            group.push(Self::open_in(attr, encoding, None, Some(cpu), leader)?);
        }
        group
            .iter()
            .take(1)
            .try_for_each(|leader| leader.set_enabled(true))?;
        Ok(group)
    }

    /// Opens a disabled counter of one thread or all. `attr` gives every setting but the event.
    pub(super) fn open_with(
        attr: perf_event_attr,
        encoding: &Encoding,
        thread: Option<u32>,
        cpu: u32,
    ) -> Result<Self> {
        Self::open_in(attr, encoding, thread, Some(cpu), None)
    }

    fn open_in(
        attr: perf_event_attr,
        encoding: &Encoding,
        thread: Option<u32>,
        cpu: Option<u32>,
        leader: Option<BorrowedFd>,
    ) -> Result<Self> {
        let times = sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING;
        let mut attr = perf_event_attr {
            type_: encoding.r#type,
            config: encoding.config,
            config3: encoding.config3,
            bp_type: encoding.bp_type,
            read_format: attr.read_format | u64::from(times),
            ..attr
        };
        attr.config1 = encoding.config1;
        attr.config2 = encoding.config2;
        attr.set_exclude_user(encoding.exclude_user.into());
        attr.set_exclude_kernel(encoding.exclude_kernel.into());
        attr.set_exclude_hv(encoding.exclude_hv.into());
        attr.set_exclude_idle(encoding.exclude_idle.into());
        attr.set_exclude_host(encoding.exclude_host.into());
        attr.set_exclude_guest(encoding.exclude_guest.into());
        // The kernel leaves a disabled member out when it checks whether a group can fit.
        attr.set_disabled(leader.is_none().into());
        match perf::open(attr, thread, cpu, leader) {
            // PMUs such as `msr` refuse every filter, even this one, which perf's syntax sets by
            // default (`perf_try_init_event` in kernel/events/core.c).
            Err(Errno::INVAL) if encoding.exclude_guest => {
                attr.set_exclude_guest(0);
                perf::open(attr, thread, cpu, leader)
            }
            result => result,
        }
        .map(Self)
    }

    /// Enabling also retries an evicted event (`_perf_event_enable` in kernel/events/core.c).
    #[expect(unsafe_code, reason = "perf's ioctls have no safe wrapper")]
    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let request = if enabled {
            ioctls::ENABLE
        } else {
            ioctls::DISABLE
        };
        // SAFETY: the descriptor is an open perf event, and neither request takes a pointer.
        match unsafe { request(self.0.as_raw_fd(), 0) } {
            0 => Ok(()),
            _ => Err(last_errno()),
        }
    }

    /// Sends this event's records to the ring of `owner`, which must be on the same CPU.
    #[expect(unsafe_code, reason = "perf's ioctls have no safe wrapper")]
    pub(super) fn share_ring(&self, owner: &Self) -> Result<()> {
        // SAFETY: both descriptors are open perf events, and the request takes no pointer.
        match unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) } {
            0 => Ok(()),
            _ => Err(last_errno()),
        }
    }

    /// Returns `None` if evicted. It interrupts the CPU (`perf_event_read` in
    /// kernel/events/core.c).
    pub fn read(&self) -> Result<Option<Reading>> {
        let mut words = [[0; 8]; 3];
        let length = read(&self.0, words.as_flattened_mut())?;
        Ok((length != 0).then_some(Reading::of(words.map(u64::from_ne_bytes))))
    }

    /// Reads an event with `PERF_FORMAT_LOST`, and also how many records found the ring full.
    pub(super) fn read_with_lost(&self) -> Result<(Reading, u64)> {
        let mut words = [[0; 8]; 4];
        read(&self.0, words.as_flattened_mut())?;
        let [reading @ .., lost] = words.map(u64::from_ne_bytes);
        Ok((Reading::of(reading), lost))
    }

    /// Whether the PMU had no room for the event. That lasts until the event is enabled again.
    pub fn is_evicted(&self) -> bool {
        // An evicted event gives end of file before the short buffer is rejected. Neither answer
        // interrupts the other CPU (`__perf_read` in kernel/events/core.c).
        read(&self.0, &mut [0; 1]) == Ok(0)
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Tells whether a CPU has been offline, however briefly, without waking it.
///
/// It is a disabled group of two events. A CPU that goes offline takes its groups apart
/// (`__perf_event_exit_context` in kernel/events/core.c), and the leader reads one value short.
#[derive(Debug)]
pub struct HotplugDetector {
    leader: OwnedFd,
    _member: OwnedFd,
}

impl HotplugDetector {
    pub const DESCRIPTORS: usize = 2;

    pub fn open(cpu: u32) -> Result<Self> {
        let mut member = perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            read_format: sys::PERF_FORMAT_GROUP.into(),
            ..perf_event_attr::default()
        };
        member.set_disabled(1);
        let mut leader = member;
        leader.set_pinned(1);
        let leader = perf::open(leader, None, Some(cpu), None)?;
        Ok(Self {
            _member: perf::open(member, None, Some(cpu), Some(leader.as_fd()))?,
            leader,
        })
    }

    pub fn was_offline(&self) -> bool {
        // A group reads as the number of its events, and then the value of each.
        let mut intact = [0; 3 * 8];
        read(&self.leader, &mut intact) != Ok(intact.len())
    }

    /// A pinned, disabled event. BPF cannot read it (`perf_event_read_local` in
    /// kernel/events/core.c).
    pub fn unreadable(&self) -> BorrowedFd<'_> {
        self.leader.as_fd()
    }
}
