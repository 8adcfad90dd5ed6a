//! Forks, execs, new code, and the names and exits of threads, from perf's side-band records.
//!
//! PIDs are those of this process's namespace (`perf_event_pid_type` in kernel/events/core.c), and
//! times are on the clock that BPF reads.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as sys;
use rustix::event::epoll;

use super::counter::online_cpus;
use super::ring::{Ring, field};
use crate::binary::{FileOffset, RuntimeAddress};

/// The size of each CPU's ring. An exec takes 500 bytes, and fewer CPUs each get more of a burst.
static RING_BYTES: LazyLock<usize> = LazyLock::new(|| match aya::util::nr_cpus() {
    Ok(..=16) => 256 << 10,
    _ => 64 << 10,
});

#[derive(Debug)]
pub struct ProcessEvent {
    pub time_ns: u64,
    pub pid: u32,
    pub kind: ProcessEventKind,
}

#[derive(Debug)]
pub enum ProcessEventKind {
    Forked {
        parent: u32,
    },
    /// The main thread's name changed, with or without an exec.
    Named {
        name: Vec<u8>,
        exec: bool,
    },
    /// The name of a thread other than the main one changed.
    ThreadNamed {
        tid: u32,
        name: Vec<u8>,
    },
    MappedCode {
        range: Range<RuntimeAddress>,
        offset: FileOffset,
        inode: u64,
        /// The file's path, as the process sees it.
        path: PathBuf,
    },
    /// Memory that belongs to no file has been made executable.
    MappedAnonymousCode {
        range: Range<RuntimeAddress>,
    },
    ThreadEnded {
        tid: u32,
    },
    /// A ring overflowed, so anything may have happened.
    Lost,
}

/// The side-band events of all CPUs. As a descriptor, it is readable when there are new ones.
pub struct SidebandEvents {
    rings: BTreeMap<u32, Listener>,
    ready: OwnedFd,
}

impl SidebandEvents {
    pub fn open() -> Result<Self> {
        let ready = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut sideband = Self {
            rings: BTreeMap::new(),
            ready,
        };
        sideband.follow_cpus()?;
        Ok(sideband)
    }

    /// Listens on CPUs that have come online, or back.
    pub fn follow_cpus(&mut self) -> Result<()> {
        self.rings.retain(|_, ring| ring.is_running());
        for cpu in online_cpus()? {
            if self.rings.contains_key(&cpu) {
                continue;
            }
            let ring = match Listener::open(cpu) {
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                ring => {
                    ring.context("cannot follow processes through perf (`fnpmu doctor` says why)")?
                }
            };
            let data = epoll::EventData::new_u64(0);
            epoll::add(&self.ready, &ring.event, data, epoll::EventFlags::IN)?;
            self.rings.insert(cpu, ring);
        }
        Ok(())
    }

    /// Returns all that has happened since the last call, oldest first.
    pub fn read(&mut self) -> Vec<ProcessEvent> {
        // A record can be written to one ring after that ring was read, and its consequence to
        // another ring before that one is read. Reading all rings twice finds both.
        let mut events = Vec::new();
        for _ in 0..2 {
            self.rings
                .values_mut()
                .for_each(|ring| ring.read(&mut events));
        }
        events.sort_by_key(|event| event.time_ns);
        events
    }
}

impl AsFd for SidebandEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

struct Listener {
    event: File,
    ring: Ring,
    enabled_ns: u64,
}

impl Listener {
    fn open(cpu: u32) -> io::Result<Self> {
        let mut attr = sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            sample_type: sys::PERF_SAMPLE_TIME.into(),
            read_format: sys::PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.wakeup_watermark = 1;
        attr.set_watermark(1);
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        let event = File::from(super::perf::open(attr, None, Some(cpu), None)?);
        Ok(Self {
            ring: Ring::map(event.as_fd(), *RING_BYTES)?,
            event,
            enabled_ns: 0,
        })
    }

    /// Whether the event still runs. It stops for good when its CPU goes offline
    /// (`__perf_event_exit_context` in kernel/events/core.c).
    fn is_running(&mut self) -> bool {
        let mut words = [0; 16];
        let read = self.event.read_exact(&mut words);
        let enabled_ns = field(&words, 8).map_or(0, u64::from_ne_bytes);
        read.is_ok() && std::mem::replace(&mut self.enabled_ns, enabled_ns) != enabled_ns
    }

    fn read(&mut self, events: &mut Vec<ProcessEvent>) {
        self.ring.read(|record| events.extend(parse(record)));
    }
}

/// Parses a record. `enum perf_event_type` in include/uapi/linux/perf_event.h has the layouts.
fn parse(record: &[u8]) -> Option<ProcessEvent> {
    let u32_at = |at| field(record, at).map(u32::from_ne_bytes);
    let u64_at = |at| field(record, at).map(u64::from_ne_bytes);
    let text = |at| record.get(at..)?.split(|byte| *byte == 0).next();
    let pid = u32_at(8)?;
    let kind = match u32_at(0)? {
        sys::PERF_RECORD_FORK if u32_at(16)? == pid => ProcessEventKind::Forked {
            parent: u32_at(12)?,
        },
        sys::PERF_RECORD_EXIT => ProcessEventKind::ThreadEnded { tid: u32_at(16)? },
        sys::PERF_RECORD_COMM if u32_at(12)? == pid => {
            let misc = u32::from(u16::from_ne_bytes(field(record, 4)?));
            ProcessEventKind::Named {
                name: text(16)?.to_vec(),
                exec: misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0,
            }
        }
        sys::PERF_RECORD_COMM => ProcessEventKind::ThreadNamed {
            tid: u32_at(12)?,
            name: text(16)?.to_vec(),
        },
        sys::PERF_RECORD_MMAP2 => {
            let end = u64_at(16)?.checked_add(u64_at(24)?)?;
            let range = RuntimeAddress(u64_at(16)?)..RuntimeAddress(end);
            match u64_at(48)? {
                0 => ProcessEventKind::MappedAnonymousCode { range },
                inode => ProcessEventKind::MappedCode {
                    range,
                    offset: FileOffset(u64_at(32)?),
                    inode,
                    path: OsStr::from_bytes(text(72)?).into(),
                },
            }
        }
        sys::PERF_RECORD_LOST => ProcessEventKind::Lost,
        _ => return None,
    };
    // PID 0 is a process outside this PID namespace.
    let visible = pid != 0 || matches!(kind, ProcessEventKind::Lost);
    visible.then_some(ProcessEvent {
        time_ns: u64::from_ne_bytes(*record.last_chunk()?),
        pid,
        kind,
    })
}
