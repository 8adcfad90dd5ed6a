//! News of processes, from perf's side-band records: forks, execs, new code and thread exits.
//!
//! The kernel gives PIDs as this process sees them, and times on the clock that BPF reads.

#![expect(unsafe_code, reason = "perf_event_open has no safe wrapper")]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as perf;
use rustix::event::epoll;

use super::ring::{Ring, field};
use crate::binary::{FileOffset, RuntimeAddress};

/// An exec takes about 500 bytes. Where CPUs are few, each ring takes more of a burst.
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
    MappedCode {
        range: Range<RuntimeAddress>,
        offset: FileOffset,
        inode: u64,
        /// As the process sees it.
        path: PathBuf,
    },
    ThreadEnded {
        tid: u32,
    },
    /// A ring overflowed, so anything may have happened.
    Lost,
}

/// Readable, as a descriptor, when there is news.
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
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            if self.rings.contains_key(&cpu) {
                continue;
            }
            let ring = match Listener::open(cpu) {
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                ring => {
                    ring.context("cannot follow processes through perf (`fnpmu doctor` says why)")?
                }
            };
            epoll::add(
                &self.ready,
                &ring.event,
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )?;
            self.rings.insert(cpu, ring);
        }
        Ok(())
    }

    /// All that has happened since the last call, oldest first.
    pub fn read(&mut self) -> Vec<ProcessEvent> {
        // A record can be written to one ring after that ring was read, and its consequence to
        // another before that one is. A second pass has seen both.
        let mut items = Vec::new();
        for _ in 0..2 {
            self.rings
                .values_mut()
                .for_each(|ring| ring.read(&mut items));
        }
        items.sort_by_key(|item| item.time_ns);
        items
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
        let mut attr = perf::perf_event_attr {
            size: perf::PERF_ATTR_SIZE_VER5,
            type_: perf::PERF_TYPE_SOFTWARE,
            config: perf::PERF_COUNT_SW_DUMMY.into(),
            sample_type: perf::PERF_SAMPLE_TIME.into(),
            read_format: perf::PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.__bindgen_anon_2.wakeup_watermark = 1;
        attr.set_watermark(1);
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` is at least as big as it says.
        let fd = unsafe {
            perf_event_open_sys::perf_event_open(&raw mut attr, -1, cpu as i32, -1, flags)
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: nothing else owns the new descriptor.
        let event = unsafe { File::from_raw_fd(fd) };
        Ok(Self {
            ring: Ring::map(event.as_fd(), *RING_BYTES)?,
            event,
            enabled_ns: 0,
        })
    }

    /// An event stops for good when its CPU goes offline.
    fn is_running(&mut self) -> bool {
        let mut words = [0; 16];
        let read = self.event.read_exact(&mut words);
        let enabled_ns = field(&words, 8).map_or(0, u64::from_ne_bytes);
        read.is_ok() && std::mem::replace(&mut self.enabled_ns, enabled_ns) != enabled_ns
    }

    fn read(&mut self, items: &mut Vec<ProcessEvent>) {
        self.ring.read(|record| items.extend(parse(record)));
    }
}

/// Layouts are those of `enum perf_event_type` in `linux/perf_event.h`.
fn parse(record: &[u8]) -> Option<ProcessEvent> {
    let number = |at| field(record, at).map(u32::from_ne_bytes);
    let word = |at| field(record, at).map(u64::from_ne_bytes);
    let text = |at| record.get(at..)?.split(|byte| *byte == 0).next();
    let pid = number(8)?;
    let kind = match number(0)? {
        perf::PERF_RECORD_FORK if number(16)? == pid => ProcessEventKind::Forked {
            parent: number(12)?,
        },
        perf::PERF_RECORD_EXIT => ProcessEventKind::ThreadEnded { tid: number(16)? },
        perf::PERF_RECORD_COMM if number(12)? == pid => {
            let misc = u32::from(u16::from_ne_bytes(field(record, 4)?));
            ProcessEventKind::Named {
                name: text(16)?.to_vec(),
                exec: misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0,
            }
        }
        perf::PERF_RECORD_MMAP2 => ProcessEventKind::MappedCode {
            range: RuntimeAddress(word(16)?)..RuntimeAddress(word(16)?.checked_add(word(24)?)?),
            offset: FileOffset(word(32)?),
            inode: word(48).filter(|inode| *inode != 0)?,
            path: OsStr::from_bytes(text(72)?).into(),
        },
        perf::PERF_RECORD_LOST => ProcessEventKind::Lost,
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
