//! One loaded copy of the BPF object: its maps, its scheduler hooks and its probe programs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use fnpmu_common::{Cookie, Settings};
use zerocopy::IntoBytes;

use super::link::Link;
use super::maps::Maps;
use super::multi::Multi;
use super::privilege;
use super::prober::{Prober, Program, Reach};
use crate::binary::FileOffset;

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/fnpmu.bpf.o");

/// The inode number that the kernel reserves for the initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub struct Instance {
    pub prober: Prober,
    logger: EbpfLogger<&'static dyn log::Log>,
    old_read_helper: bool,
    pub maps: Maps,
}

impl Instance {
    /// With `filtered`, file-wide probes skip the threads in the `unselected` map.
    ///
    /// With `only_software`, counters are read with `bpf_perf_event_read`. It is quicker because it
    /// does not work out how long an event has been on the PMU, which these never leave.
    pub fn load(events: usize, only_software: bool, filtered: bool) -> Result<Self> {
        privilege::require()?;
        let mut settings = Settings {
            events: events as u64,
            arm64: cfg!(target_arch = "aarch64").into(),
            old_read_helper: only_software.into(),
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
        let multi = if wanted { Multi::new(&ebpf)? } else { None };
        for (program, tracepoint) in HOOKS {
            hook(&mut ebpf, program)?
                .attach(tracepoint)
                .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
        }
        Ok(Self {
            maps: Maps::open(&mut ebpf)?,
            logger: EbpfLogger::init(&mut ebpf)?,
            old_read_helper: settings.old_read_helper != 0,
            prober: Prober::new(ebpf, multi),
        })
    }

    /// Whether one link can hold many probes, and is quick to take off.
    pub fn has_uprobe_multi(&self) -> bool {
        self.prober.has_uprobe_multi()
    }

    pub fn uses_old_read_helper(&self) -> bool {
        self.old_read_helper
    }

    /// Passes on what the programs have logged.
    pub fn flush_log(&mut self) {
        self.logger.flush();
    }

    pub fn attach(
        &mut self,
        program: Program,
        file: &File,
        points: &[(FileOffset, Cookie)],
        reach: Reach,
    ) -> Result<Link> {
        self.prober.attach(program, file, points, reach)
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
        // The programs use no kernel types, so they need no relocation against the kernel's.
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
