//! Attaches uprobes that run the programs of one loaded object.

use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use fnpmu_common::{Cookie, Epilogue, OperandsIndex, Probe, Site};

use super::aya_gaps::{UprobeMulti, attach_with_semaphore};
use super::link::{Handle, Link};
use super::pool::Membership;
use super::shared::SharedState;
use super::sites::SiteTable;
use super::switch_hook::Seat;
use super::{lock, thread_cpu_ns};
use crate::binary::FileOffset;

/// A probe's program. They are attached in this order, so no call begins before its exit is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Program {
    GoPause,
    GoResume,
    /// Forgets the keys of a goroutine that ends.
    GoExit,
    Fiber,
    Exit,
    /// The program of `Pass`, where an inlined copy only ends.
    EndPass,
    /// Counts the runs of a coroutine.
    Start,
    Uretprobe,
    Enter,
    /// Runs at either end of a region, and where an inlined copy begins.
    Pass,
    /// Stands in for `Enter`, and only charges its hits.
    Survey,
    /// Belongs to the guards' object, not to an instance.
    Guard,
    /// These two do nothing, and show what the kernel's side of a probe costs.
    Empty,
    EmptyUretprobe,
}

impl Program {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::GoPause => "fnpmu_go_pause",
            Self::GoResume => "fnpmu_go_resume",
            Self::GoExit => "fnpmu_go_exit",
            Self::Exit => "fnpmu_exit",
            Self::Uretprobe => "fnpmu_return",
            Self::Enter => "fnpmu_enter",
            Self::Pass | Self::EndPass => "fnpmu_pass",
            Self::Fiber => "fnpmu_fiber",
            Self::Start => "fnpmu_start",
            Self::Survey => "fnpmu_survey",
            Self::Guard => "fnpmu_guard",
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
pub enum ProbeScope {
    /// One process. `thread` is one of its live threads: the main thread, unless that has ended.
    Process {
        pid: u32,
        thread: u32,
    },
    AllProcesses,
}

impl ProbeScope {
    /// The PID and the TID as the kernel takes them, where 0 stands for all.
    fn ids(self) -> (u32, u32) {
        match self {
            Self::Process { pid, thread } => (pid, thread),
            Self::AllProcesses => (0, 0),
        }
    }
}

/// Where one probe goes in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttachPoint {
    pub offset: FileOffset,
    /// A USDT marker's 16-bit counter, which the kernel raises in each probed process. All probes
    /// on one instruction must agree on it (`alloc_uprobe` in kernel/events/uprobes.c).
    pub semaphore: Option<FileOffset>,
    pub probe: Probe,
    pub epilogue: Epilogue,
    pub operands: OperandsIndex,
}

impl AttachPoint {
    pub fn new(offset: FileOffset, probe: Probe) -> Self {
        Self {
            offset,
            semaphore: None,
            probe,
            epilogue: Epilogue::default(),
            operands: OperandsIndex::default(),
        }
    }
}

/// An [`AttachPoint`] as the kernel takes it.
#[derive(Clone, Copy)]
pub(super) struct Uprobe {
    pub offset: FileOffset,
    pub semaphore: Option<FileOffset>,
    pub cookie: Cookie,
}

/// Attaches probes. A clone keeps the scheduler hooks attached, but programs are loaded on first
/// use, against maps that the `Instance` owns. So attach only while the instance lives.
#[derive(Clone)]
pub struct Prober {
    programs: Arc<Mutex<Programs>>,
    has_multi: bool,
    loading_ns: Arc<AtomicU64>,
    shared_state: Arc<SharedState>,
    /// It comes after `programs`, whose hooks must be detached before this is dropped.
    membership: Arc<Membership>,
}

struct Programs {
    ebpf: Ebpf,
    multi: Option<UprobeMulti>,
    sites: SiteTable,
    seat: Seat,
}

impl Prober {
    pub(super) fn new(
        ebpf: Ebpf,
        multi: Option<UprobeMulti>,
        sites: SiteTable,
        seat: Seat,
        shared_state: Arc<SharedState>,
        membership: Arc<Membership>,
    ) -> Self {
        Self {
            shared_state,
            membership,
            has_multi: multi.is_some(),
            loading_ns: Arc::default(),
            programs: Arc::new(Mutex::new(Programs {
                ebpf,
                multi,
                sites,
                seat,
            })),
        }
    }

    /// Whether one link can hold many probes, and is quick to detach.
    pub fn has_uprobe_multi(&self) -> bool {
        self.has_multi
    }

    /// Whether links with this scope end with their thread, as perf events do.
    pub fn ties_to_thread(&self, scope: ProbeScope) -> bool {
        match scope {
            // `uprobe_multi` goes by the main thread's memory map, which is gone once that thread
            // ends (`uprobe_multi_link_filter` in kernel/trace/bpf_trace.c).
            ProbeScope::Process { pid, thread } => !self.has_multi || pid != thread,
            ProbeScope::AllProcesses => false,
        }
    }

    /// The CPU time that loading programs has taken within [`Self::attach`].
    pub fn loading_ns(&self) -> u64 {
        self.loading_ns.load(Relaxed)
    }

    /// Has the programs follow context switches, or no longer.
    pub fn hook_switches(&self, is_on: bool) -> Result<()> {
        let Programs { ebpf, seat, .. } = &mut *lock(&self.programs);
        seat.follow(ebpf, is_on)
    }

    /// How many targets would share the switch hook if this one followed switches.
    pub fn hook_sharers(&self) -> u32 {
        lock(&self.programs).seat.sharers()
    }

    /// Keeps the programs' entries in the pool's maps for as long as `link` can run the programs.
    fn with_membership(&self, link: Link) -> Link {
        let hold = |handle| Box::new((handle, Arc::clone(&self.membership))) as Handle;
        match link {
            Link::Multi(handle) => Link::Multi(hold(handle)),
            Link::Perf(handles) => Link::Perf(handles.into_iter().map(hold).collect()),
        }
    }

    /// Attaches probes in `file`. Each offset must be the start of an instruction, which the kernel
    /// does not check (`uprobe_register` in kernel/events/uprobes.c).
    pub fn attach(
        &self,
        program: Program,
        file: &File,
        points: &[AttachPoint],
        scope: ProbeScope,
    ) -> Result<Link> {
        let mut programs = lock(&self.programs);
        let Programs {
            ebpf, multi, sites, ..
        } = &mut *programs;
        let (pid, _) = scope.ids();
        let uprobes = points.iter().map(|point| {
            self.shared_state
                .functions
                .make_room(point.probe.function())?;
            let site = Site::new(point.probe, point.epilogue).reading(point.operands);
            Ok(Uprobe {
                offset: point.offset,
                semaphore: point.semaphore,
                cookie: sites.cookie(point.probe.for_process(pid), site)?,
            })
        });
        let points = uprobes.collect::<Result<Vec<_>>>()?;
        let (multi, loading_ns) = (multi.as_mut(), Some(&*self.loading_ns));
        let link = attach_uprobes(ebpf, multi, program, file, &points, scope, loading_ns)?;
        Ok(self.with_membership(link))
    }
}

fn timed<T>(total_ns: Option<&AtomicU64>, work: impl FnOnce() -> T) -> T {
    let before = thread_cpu_ns();
    let result = work();
    if let Some(total_ns) = total_ns {
        total_ns.fetch_add(thread_cpu_ns() - before, Relaxed);
    }
    result
}

/// Attaches a program of `ebpf`, and loads it first if need be. That time is added to `loading_ns`.
pub(super) fn attach_uprobes(
    ebpf: &mut Ebpf,
    multi: Option<&mut UprobeMulti>,
    program: Program,
    file: &File,
    points: &[Uprobe],
    scope: ProbeScope,
    loading_ns: Option<&AtomicU64>,
) -> Result<Link> {
    // This path leads to the very file that was decoded, even if that has been replaced.
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let c_path = CString::new(path.as_str())?;
    let (pid, thread) = scope.ids();
    let refused = || format!("the kernel refused the BPF program {}", program.name());

    if let Some(multi) = multi.filter(|_| pid == thread) {
        // A `uprobe_multi` program serves for uprobes and uretprobes alike, unlike aya's.
        let code = match program {
            Program::Uretprobe => Program::Exit,
            Program::EndPass => Program::Pass,
            Program::EmptyUretprobe => Program::Empty,
            other => other,
        };
        timed(loading_ns, || multi.load(code)).with_context(refused)?;
        let link = multi.link(code, &c_path, points, program.at_return(), pid)?;
        return Ok(Link::Multi(Box::new(link)));
    }

    let probe: &mut UProbe = ebpf
        .program_mut(program.name())
        .with_context(refused)?
        .try_into()?;
    if probe.fd().is_err() {
        timed(loading_ns, || probe.load()).with_context(refused)?;
    }
    let thread = NonZeroU32::new(thread);
    let scope = thread.map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
    let mut links: Vec<Handle> = Vec::new();
    for &point in points {
        links.push(if let Some(semaphore) = point.semaphore {
            let (code, thread) = (probe.fd()?.as_fd(), thread.map(NonZeroU32::get));
            let at_return = program.at_return();
            Box::new(attach_with_semaphore(
                code, &c_path, point, semaphore, at_return, thread,
            )?)
        } else {
            let (location, cookie) = (point.offset.0.into(), Some(point.cookie.0));
            let id = probe.attach(UProbeAttachPoint { location, cookie }, &path, scope)?;
            Box::new(probe.take_link(id)?)
        });
    }
    Ok(Link::Perf(links))
}
