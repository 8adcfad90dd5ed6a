//! Places uprobes that run the programs of one loaded object.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::UProbe;
use fnpmu_common::Cookie;

use super::link::Link;
use super::multi::Multi;
use super::{single, thread_cpu_ns};
use crate::binary::FileOffset;

/// In the order of attaching: no call may begin before its end can be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Program {
    GoPause,
    GoResume,
    Exit,
    Uretprobe,
    Enter,
    /// At either end of a region.
    Pass,
    /// These two do nothing, and show what the kernel's side of a probe costs.
    Empty,
    EmptyUretprobe,
}

impl Program {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::GoPause => "fnpmu_go_pause",
            Self::GoResume => "fnpmu_go_resume",
            Self::Exit => "fnpmu_exit",
            Self::Uretprobe => "fnpmu_return",
            Self::Enter => "fnpmu_enter",
            Self::Pass => "fnpmu_pass",
            Self::Empty => "fnpmu_empty",
            Self::EmptyUretprobe => "fnpmu_empty_return",
        }
    }

    /// The program that does nothing at the same kind of probe.
    pub fn emptied(self) -> Self {
        if self.at_return() {
            Self::EmptyUretprobe
        } else {
            Self::Empty
        }
    }

    fn at_return(self) -> bool {
        matches!(self, Self::Uretprobe | Self::EmptyUretprobe)
    }
}

/// The processes in which a probe traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// `thread` is a live one of its threads: the main thread, unless that has ended.
    Process {
        pid: u32,
        thread: u32,
    },
    Everyone,
}

/// Where one probe goes in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub offset: FileOffset,
    /// A marker's 16-bit counter, which the kernel raises in each process while it is probed.
    /// All probes on one instruction must agree on it.
    pub semaphore: Option<FileOffset>,
    pub cookie: Cookie,
}

impl From<(FileOffset, Cookie)> for Spot {
    fn from((offset, cookie): (FileOffset, Cookie)) -> Self {
        Self {
            offset,
            semaphore: None,
            cookie,
        }
    }
}

/// The object stays loaded, and its scheduler hooks attached, while any clone of this lives.
#[derive(Clone)]
pub struct Prober {
    programs: Arc<Mutex<(Ebpf, Option<Multi>)>>,
    has_multi: bool,
    loading_ns: Arc<AtomicU64>,
}

impl Prober {
    pub(super) fn new(ebpf: Ebpf, multi: Option<Multi>) -> Self {
        Self {
            has_multi: multi.is_some(),
            loading_ns: Arc::default(),
            programs: Arc::new(Mutex::new((ebpf, multi))),
        }
    }

    /// Whether one link can hold many probes, and is quick to take off.
    pub fn has_uprobe_multi(&self) -> bool {
        self.has_multi
    }

    /// Whether links with this reach go away with their thread, as perf events do.
    pub fn ties_to_thread(&self, reach: Reach) -> bool {
        match reach {
            // `uprobe_multi` looks at the main thread's memory map, which is gone once it ends.
            Reach::Process { pid, thread } => !self.has_multi || pid != thread,
            Reach::Everyone => false,
        }
    }

    /// The CPU time that loading programs has taken within [`Self::attach`].
    pub fn loading_ns(&self) -> u64 {
        self.loading_ns.load(Relaxed)
    }

    fn timed<T>(&self, load: impl FnOnce() -> T) -> T {
        let before = thread_cpu_ns();
        let result = load();
        self.loading_ns.fetch_add(thread_cpu_ns() - before, Relaxed);
        result
    }

    /// Places probes in `file`. The kernel does not check the offsets: each one must be the
    /// start of an instruction.
    pub fn attach(
        &self,
        program: Program,
        file: &File,
        points: &[impl Into<Spot> + Copy],
        reach: Reach,
    ) -> Result<Link> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let (ebpf, multi) = &mut *programs;
        // The very file that was decoded, whatever its path names by now.
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let (pid, thread) = match reach {
            Reach::Process { pid, thread } => (pid, thread),
            Reach::Everyone => (0, 0),
        };
        let points = points.iter().map(|&point| {
            let spot: Spot = point.into();
            Spot {
                cookie: spot.cookie.for_process(pid),
                ..spot
            }
        });
        let refused = || format!("the kernel refused the BPF program {}", program.name());

        if let Some(multi) = multi.as_mut().filter(|_| pid == thread) {
            // Unlike aya's programs, one of these serves for both kinds of probe.
            let code = match program {
                Program::Uretprobe => Program::Exit,
                Program::EmptyUretprobe => Program::Empty,
                other => other,
            };
            self.timed(|| multi.load(code)).with_context(refused)?;
            let points: Vec<_> = points.collect();
            let link = multi.link(code, &path, &points, program.at_return(), pid)?;
            return Ok(Link::Multi(link));
        }

        let probe: &mut UProbe = ebpf
            .program_mut(program.name())
            .with_context(refused)?
            .try_into()?;
        if probe.fd().is_err() {
            self.timed(|| probe.load()).with_context(refused)?;
        }
        let code = probe.fd()?.as_fd();
        let links = points.map(|spot| single::link(code, &path, spot, program.at_return(), thread));
        Ok(Link::Perf(links.collect::<Result<_>>()?))
    }
}
