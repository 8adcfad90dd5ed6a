//! One loaded copy of the BPF object: its maps, its scheduler hooks and its probe programs.

use std::ffi::CString;
use std::fs::{self, File};
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use aya::programs::{RawTracePoint, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use fnpmu_common::{Cookie, Settings};
use zerocopy::IntoBytes;

use super::link::Link;
use super::maps::Maps;
use super::multi::Multi;
use super::privilege;
use crate::binary::FileOffset;

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/fnpmu.bpf.o");

/// The inode number that the kernel reserves for the initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// In the order of attaching: no call may begin before its end can be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Program {
    GoPause,
    GoResume,
    Exit,
    Uretprobe,
    Enter,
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
            Self::Empty => "fnpmu_empty",
            Self::EmptyUretprobe => "fnpmu_empty_return",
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

pub struct Instance {
    ebpf: Ebpf,
    multi: Option<Multi>,
    logger: EbpfLogger<&'static dyn log::Log>,
    old_read_helper: bool,
    pub maps: Maps,
}

impl Instance {
    /// With `filtered`, file-wide probes skip the threads in the `unselected` map.
    pub fn load(events: usize, filtered: bool) -> Result<Self> {
        privilege::require()?;
        let mut settings = Settings {
            events: events as u64,
            arm64: cfg!(target_arch = "aarch64").into(),
            old_read_helper: 0,
            filtered: filtered.into(),
            pid_namespace: pid_namespace()?,
        };
        // Some distributions' kernels withhold `bpf_perf_event_read_value`.
        let ebpf = load_hooks(settings).or_else(|error| {
            tracing::debug!("trying the older helper for counters: {error:#}");
            settings.old_read_helper = 1;
            load_hooks(settings)
        });
        let mut ebpf = ebpf.context(
            "the kernel refused fnpmu's BPF programs (they need Linux 6.1; `fnpmu doctor` says more)",
        )?;
        let wanted = std::env::var_os("FNPMU_NO_UPROBE_MULTI").is_none();
        let instance = Self {
            multi: if wanted { Multi::new(&ebpf)? } else { None },
            maps: Maps::open(&ebpf)?,
            logger: EbpfLogger::init(&mut ebpf)?,
            old_read_helper: settings.old_read_helper != 0,
            ebpf,
        };
        instance.with_hooks()
    }

    fn with_hooks(mut self) -> Result<Self> {
        for (program, tracepoint) in HOOKS {
            hook(&mut self.ebpf, program)?
                .attach(tracepoint)
                .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
        }
        Ok(self)
    }

    /// Whether one link can hold many probes, and is quick to take off.
    pub fn has_uprobe_multi(&self) -> bool {
        self.multi.is_some()
    }

    pub fn uses_old_read_helper(&self) -> bool {
        self.old_read_helper
    }

    /// Whether links with this reach go away with their thread, as perf events do.
    pub fn ties_to_thread(&self, reach: Reach) -> bool {
        match reach {
            // `uprobe_multi` looks at the main thread's memory map, which is gone once it ends.
            Reach::Process { pid, thread } => self.multi.is_none() || pid != thread,
            Reach::Everyone => false,
        }
    }

    /// Passes on what the programs have logged.
    pub fn flush_log(&mut self) {
        self.logger.flush();
    }

    /// Places probes in `file`. The kernel does not check the offsets: each one must be the
    /// start of an instruction.
    pub fn attach(
        &mut self,
        program: Program,
        file: &File,
        points: &[(FileOffset, Cookie)],
        reach: Reach,
    ) -> Result<Link> {
        // The very file that was decoded, whatever its path names by now.
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let (pid, thread) = match reach {
            Reach::Process { pid, thread } => (pid, thread),
            Reach::Everyone => (0, 0),
        };
        let points = points
            .iter()
            .map(|(offset, cookie)| (offset.0, cookie.for_process(pid).0));
        let refused = || format!("the kernel refused the BPF program {}", program.name());

        if let Some(multi) = self.multi.as_mut().filter(|_| pid == thread) {
            // Unlike aya's programs, one of these serves for both kinds of probe.
            let code = match program {
                Program::Uretprobe => Program::Exit,
                Program::EmptyUretprobe => Program::Empty,
                other => other,
            };
            multi.load(code).with_context(refused)?;
            let points: Vec<_> = points.collect();
            let link = multi.link(
                code,
                &CString::new(path)?,
                &points,
                program.at_return(),
                pid,
            )?;
            return Ok(Link::Multi(link));
        }

        let probe: &mut UProbe = self
            .ebpf
            .program_mut(program.name())
            .with_context(refused)?
            .try_into()?;
        if probe.fd().is_err() {
            probe.load().with_context(refused)?;
        }
        let scope =
            NonZeroU32::new(thread).map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        let links = points.map(|(offset, cookie)| {
            let point = UProbeAttachPoint {
                location: offset.into(),
                cookie: Some(cookie),
            };
            let id = probe.attach(point, &path, scope)?;
            Ok(probe.take_link(id)?)
        });
        Ok(Link::Perf(links.collect::<Result<_>>()?))
    }
}

const HOOKS: [(&str, &str); 3] = [
    ("fnpmu_switch", "sched_switch"),
    ("fnpmu_end", "sched_process_exit"),
    ("fnpmu_end", "sched_process_exec"),
];

fn hook<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint> {
    let program = ebpf
        .program_mut(name)
        .with_context(|| format!("no BPF program {name}"))?;
    Ok(program.try_into()?)
}

fn load_hooks(mut settings: Settings) -> Result<Ebpf> {
    let mut ebpf = EbpfLoader::new()
        // The programs use no kernel types, so the kernel's need not be read.
        .btf(None)
        .verifier_log_level(VerifierLogLevel::DEBUG)
        .override_global("SETTINGS", &*settings.as_mut_bytes(), true)
        .load(OBJECT)?;
    for program in ["fnpmu_switch", "fnpmu_end"] {
        hook(&mut ebpf, program)?.load()?;
    }
    Ok(ebpf)
}

fn pid_namespace() -> Result<[u64; 2]> {
    let namespace = fs::metadata("/proc/self/ns/pid").context("cannot read /proc: mount it")?;
    Ok(match namespace.ino() {
        INITIAL_PID_NAMESPACE => [0, 0],
        inode => {
            // The helper takes the kernel's own encoding of a device number.
            let (major, minor) = (libc::major(namespace.dev()), libc::minor(namespace.dev()));
            [u64::from(major) << 20 | u64::from(minor), inode]
        }
    })
}
