//! `perf_event_open`, and what can be done with one descriptor.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::io::{Errno, Result, read};

use crate::event::Encoding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    /// How long the event has been on its PMU.
    pub running_ns: u64,
}

/// One event on one CPU.
#[derive(Debug)]
pub struct Counter(OwnedFd);

impl Counter {
    /// Opens it disabled, for whatever runs there. It is pinned, so it either counts or is seen not to.
    pub fn open(encoding: &Encoding, cpu: u32) -> Result<Self> {
        let mut attr = perf_event_attr::default();
        attr.set_pinned(1);
        Self::open_with(attr, encoding, None, cpu)
    }

    /// Opens it disabled, for one thread or for all. `attr` says all but which event it is.
    pub(super) fn open_with(
        attr: perf_event_attr,
        encoding: &Encoding,
        thread: Option<u32>,
        cpu: u32,
    ) -> Result<Self> {
        let mut attr = perf_event_attr {
            type_: encoding.r#type,
            config: encoding.config,
            config3: encoding.config3,
            bp_type: encoding.bp_type,
            read_format: attr.read_format | u64::from(sys::PERF_FORMAT_TOTAL_TIME_RUNNING),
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
        match open(attr, thread, cpu, None) {
            // PMUs such as `msr` refuse every filter, even the one that perf sets unasked.
            Err(Errno::INVAL) if encoding.exclude_guest => {
                attr.set_exclude_guest(0);
                open(attr, thread, cpu, None)
            }
            result => result,
        }
        .map(Self)
    }

    /// Enabling also gives an evicted event another try.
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

    /// Sends its records to the ring of `owner`, which is on the same CPU.
    #[expect(unsafe_code, reason = "perf's ioctls have no safe wrapper")]
    pub(super) fn share_ring(&self, owner: &Self) -> Result<()> {
        // SAFETY: both descriptors are open perf events, and the request takes no pointer.
        match unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) } {
            0 => Ok(()),
            _ => Err(last_errno()),
        }
    }

    /// `None` if it was evicted. Reading interrupts the counter's CPU.
    pub fn read(&self) -> Result<Option<Reading>> {
        let mut words = [[0; 8]; 2];
        let length = read(&self.0, words.as_flattened_mut())?;
        let [count, running_ns] = words.map(u64::from_ne_bytes);
        Ok((length != 0).then_some(Reading { count, running_ns }))
    }

    /// For an event with `PERF_FORMAT_LOST`: also how many of its records found the ring full.
    pub(super) fn read_with_lost(&self) -> Result<(Reading, u64)> {
        let mut words = [[0; 8]; 3];
        read(&self.0, words.as_flattened_mut())?;
        let [count, running_ns, lost] = words.map(u64::from_ne_bytes);
        Ok((Reading { count, running_ns }, lost))
    }

    /// Whether the kernel found no counter for it. That lasts until it is enabled again.
    pub fn is_evicted(&self) -> bool {
        // `__perf_read` answers end of file for such an event before it rejects a short buffer,
        // and does both without interrupting the other CPU.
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
/// It is a disabled group of two. A CPU that goes down takes its groups apart
/// (`__perf_event_exit_context`), and from then on the leader reads one value short.
#[derive(Debug)]
pub struct Tripwire {
    leader: OwnedFd,
    _member: OwnedFd,
}

impl Tripwire {
    pub const DESCRIPTORS: usize = 2;

    pub fn open(cpu: u32) -> Result<Self> {
        let member = perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            read_format: sys::PERF_FORMAT_GROUP.into(),
            ..perf_event_attr::default()
        };
        let mut leader = member;
        leader.set_pinned(1);
        let leader = open(leader, None, cpu, None)?;
        Ok(Self {
            _member: open(member, None, cpu, Some(leader.as_fd()))?,
            leader,
        })
    }

    pub fn is_tripped(&self) -> bool {
        // The number of events, then the value of each.
        let mut intact = [0; 3 * 8];
        read(&self.leader, &mut intact) != Ok(intact.len())
    }

    /// An event that BPF always fails to read, since it is pinned and disabled.
    pub fn unreadable(&self) -> BorrowedFd<'_> {
        self.leader.as_fd()
    }
}

#[expect(unsafe_code, reason = "perf_event_open has no safe wrapper")]
fn open(
    mut attr: perf_event_attr,
    thread: Option<u32>,
    cpu: u32,
    leader: Option<BorrowedFd>,
) -> Result<OwnedFd> {
    attr.size = size_of::<perf_event_attr>() as u32;
    attr.set_disabled(1);
    let cpu = i32::try_from(cpu).map_err(|_| Errno::NODEV)?;
    let leader = leader.map_or(-1, |fd| fd.as_raw_fd());
    // SAFETY: `attr` is writable, and as large as it says.
    let fd = unsafe {
        perf_event_open(
            &raw mut attr,
            thread.map_or(-1, u32::cast_signed),
            cpu,
            leader,
            sys::PERF_FLAG_FD_CLOEXEC.into(),
        )
    };
    if fd < 0 {
        return Err(last_errno());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
