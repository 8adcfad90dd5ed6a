//! Guards keep a program alive when it copies code that has breakpoints.
//!
//! A guard is a probe on `mprotect` or `mremap`. When such a call is about to put other memory in
//! the place of probed code, the BPF program stops the process. A thread of fnpmu's takes the
//! breakpoints out of the copy, and continues the process.

mod arming;
mod breakpoints;
mod placement;
mod repair;
mod stopped;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya::programs::RawTracePoint;
use fnpmu_common::guard::GuardSettings;
use rustix::process::{Pid, geteuid, test_kill_process};
use zerocopy::IntoBytes;

use super::aya_gaps::{RawMap, UprobeMulti};
use super::instance::{loader, pid_namespace};
use super::link::Link;
use super::lock;
use super::maps::{map_data, take};
use super::privilege::{self, Capability};
use super::prober::{ProbeScope, Program, attach_uprobes};
use crate::binary::{FileOffset, Object, RuntimeAddress};
use arming::Arming;
pub use arming::{Detach, before_fatal_signal, disarm_guards};
pub use placement::{Guard, Place};
use worker::{Findings, Worker};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/guard.bpf.o");

#[derive(Clone, Debug)]
pub enum GuardReport {
    /// The process runs a copy of some of the object's code, in which no probe fires.
    Copied {
        pid: u32,
        object: Arc<Object>,
        /// The noted breakpoints that lie in that code.
        replaced: BTreeSet<FileOffset>,
        time_ns: u64,
    },
    /// SIGTRAP or SIGILL has killed a process, which need not be a probed one.
    Died {
        pid: u32,
        signal: i32,
        /// The instruction that raised the signal.
        address: RuntimeAddress,
        /// The code there is that of a noted breakpoint, so a probe is the likely cause.
        is_at_probe: bool,
    },
}

/// The guard programs and their thread. Dropping the last handle disarms the programs, and waits
/// until every stopped process has been repaired and continued. Its descriptor is readable while
/// there are [`Self::reports`].
#[derive(Clone)]
pub struct Guards(Arc<Running>);

struct Running {
    programs: Mutex<Programs>,
    hits: RawMap<u32, u64>,
    settings: GuardSettings,
    findings: Arc<Findings>,
    arming: Arc<Arming>,
    /// Closing the pipe ends the thread.
    worker: Option<(PipeWriter, JoinHandle<()>)>,
}

struct Programs {
    ebpf: Ebpf,
    multi: Option<UprobeMulti>,
}

impl Guards {
    /// Loads the programs, and starts to report deaths. No process is stopped before a guard is
    /// attached.
    pub fn start() -> Result<Self> {
        privilege::require()?;
        let settings = GuardSettings {
            arm64: cfg!(target_arch = "aarch64").into(),
            pid_namespace: pid_namespace()?,
            own_pid: std::process::id().into(),
            user: match Capability::Kill.is_held() {
                true => GuardSettings::ANY_USER,
                false => geteuid().as_raw().into(),
            },
        };
        let mut ebpf = loader()
            .override_global(
                "SETTINGS",
                &*Box::leak(Box::new(settings)).as_mut_bytes(),
                true,
            )
            .load(OBJECT)
            .context("the kernel refused the guards' BPF maps")?;
        let multi = UprobeMulti::new(&ebpf, OBJECT)?;
        if let Err(error) = follow_deaths(&mut ebpf) {
            tracing::debug!("deaths by SIGTRAP and SIGILL will not be reported: {error:#}");
        }

        let arming = Arming::new(map_data(&ebpf, "OPEN_STOPS")?)?;
        let ring: RingBuf<_> = take(&mut ebpf, "DEATHS")?;
        let deaths = ring.as_fd().try_clone_to_owned()?;
        let findings = Arc::new(Findings::new(ring)?);
        let (end, closer) = io::pipe()?;
        let worker = Worker {
            stops: take(&mut ebpf, "STOPS")?,
            deaths,
            learned: take(&mut ebpf, "LEARNED")?,
            arming: Arc::clone(&arming),
            findings: Arc::clone(&findings),
        };
        let thread = thread::Builder::new().name("fnpmu-guard".into());
        let thread = thread.spawn(move || worker.run(&end))?;
        let hits = map_data(&ebpf, "HITS")?.fd().as_fd().try_clone_to_owned()?;
        Ok(Self(Arc::new(Running {
            hits: RawMap::new(MapData::from_fd(hits)?, "HITS")?,
            programs: Mutex::new(Programs { ebpf, multi }),
            settings,
            findings,
            arming,
            worker: Some((closer, thread)),
        })))
    }

    /// Attaches a guard. Fails if fnpmu could not repair and continue the processes in `scope`.
    pub fn attach(&self, guard: &Guard, scope: ProbeScope) -> Result<Link> {
        self.check_reach(scope).map_err(|error| match scope {
            ProbeScope::Process { thread, .. } if has_lost_memory(thread) => {
                io::Error::from_raw_os_error(libc::ESRCH).into()
            }
            _ => error,
        })?;
        let number = lock(&self.0.findings.breakpoints).number_of(&guard.guarded);
        let uprobes = guard.uprobes(number)?;
        self.note_breakpoints(&guard.host, guard.sites.iter().map(|site| site.offset));
        let Programs { ebpf, multi } = &mut *lock(&self.0.programs);
        let (file, multi) = (guard.host.file(), multi.as_mut());
        attach_uprobes(ebpf, multi, Program::Guard, file, &uprobes, scope, None)
    }

    /// Fails, with the reason, unless fnpmu could repair and continue the processes in `scope`.
    pub fn check_reach(&self, scope: ProbeScope) -> Result<()> {
        repair::require_forced_writes()?;
        let ProbeScope::Process { pid, thread } = scope else {
            let needed = [
                Capability::Kill,
                Capability::SysPtrace,
                Capability::DacOverride,
            ];
            let missing = needed.into_iter().filter(|it| !it.is_held());
            let missing = Vec::from_iter(missing.map(Capability::name)).join(" and ");
            ensure!(missing.is_empty(), "guarding every process needs {missing}");
            return Ok(());
        };
        test_kill_process(Pid::from_raw(pid as i32).context("there is no process 0")?)
            .with_context(|| format!("cannot signal process {pid} (fnpmu needs CAP_KILL)"))?;
        let memory = File::options()
            .write(true)
            .open(format!("/proc/{thread}/mem"));
        memory.with_context(|| {
            format!("cannot write to process {pid} (fnpmu needs CAP_DAC_OVERRIDE)")
        })?;
        // `bpf_get_ns_current_pid_tgid` gives no PID in a namespace below the one that it is told.
        let own = self.0.settings.pid_namespace.inode;
        ensure!(
            own == 0 || fs::metadata(format!("/proc/{thread}/ns/pid"))?.ino() == own,
            "process {pid} is in another PID namespace, and fnpmu is not in the host's"
        );
        Ok(())
    }

    /// Notes where `object` may have a breakpoint from now on. Only these places are repaired.
    pub fn note_breakpoints(
        &self,
        object: &Arc<Object>,
        offsets: impl Iterator<Item = FileOffset>,
    ) {
        lock(&self.0.findings.breakpoints).note(object, offsets);
    }

    /// Takes the breakpoints out of any copy that the process already runs, without stopping it.
    /// Returns how many there were.
    pub fn repair(&self, pid: u32) -> Result<usize> {
        let files = lock(&self.0.findings.breakpoints).files();
        let mut memory = repair::Memory::of_process(pid)?;
        for file in &files {
            memory.repair(file, None)?;
        }
        Ok(memory.restored)
    }

    /// Returns each PID that has hit guards since the last call, with the number of its hits.
    pub fn take_hits(&self) -> Result<Vec<(u32, u64)>> {
        let mut taken = Vec::new();
        self.0.hits.for_each(|&pid, _| {
            taken.extend(self.0.hits.take(pid)?.map(|hits| (pid, hits)));
            Ok(())
        })?;
        Ok(taken)
    }

    /// Takes the reports that have come since the last call.
    pub fn reports(&self) -> Vec<GuardReport> {
        self.0.findings.take_reports()
    }
}

impl AsFd for Guards {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.findings.as_fd()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.arming.disarm();
        if let Some((closer, thread)) = self.worker.take() {
            drop(closer);
            let _ = thread.join();
        }
    }
}

/// Whether a thread has ended, or is about to.
fn has_lost_memory(thread: u32) -> bool {
    super::status(thread).is_none_or(|status| status.vmsize.is_none())
}

/// Attaches the hook that sees fatal signals. It needs the kernel's BTF (`CONFIG_DEBUG_INFO_BTF`).
fn follow_deaths(ebpf: &mut Ebpf) -> Result<()> {
    let program = ebpf.program_mut("fnpmu_death").context("no BPF program")?;
    let program: &mut RawTracePoint = program.try_into()?;
    program.load()?;
    program.attach("signal_deliver")?;
    Ok(())
}
