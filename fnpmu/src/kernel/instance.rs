//! One loaded copy of the BPF object: its maps, its scheduler hooks and its probe programs.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::{EbpfLogger, Level};
use fnpmu_common::{PidNamespace, Settings};
use zerocopy::IntoBytes;

use super::aya_gaps::UprobeMulti;
use super::counter::Counters;
use super::maps::{Maps, take};
use super::privilege;
use super::prober::Prober;
use super::sites::SiteTable;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/fnpmu.bpf.o");

/// The inode of the initial PID namespace: `PROC_PID_INIT_INO` in include/linux/proc_ns.h.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub struct Instance {
    pub prober: Prober,
    logger: EbpfLogger<&'static dyn log::Log>,
    old_read_helper: bool,
    pub maps: Maps,
}

impl Instance {
    /// Loads the programs with room for `events`, and attaches the scheduler hooks. With
    /// `filtered`, file-wide probes skip the threads in the `unselected` map.
    ///
    /// With `only_software`, counters are read with `bpf_perf_event_read`. That helper skips the
    /// time on the PMU, which software events never leave (`perf_event_read_local` in
    /// kernel/events/core.c).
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
        let multi = UprobeMulti::new(&ebpf, OBJECT)?;
        for (program, tracepoint) in HOOKS {
            hook(&mut ebpf, program)?
                .attach(tracepoint)
                .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
        }
        if let Err(error) = follow_faults(&mut ebpf) {
            tracing::debug!("an entry that a signal handler restarts will count twice: {error:#}");
        }
        let sites = SiteTable::new(take(&mut ebpf, "SITES")?);
        Ok(Self {
            maps: Maps::open(&mut ebpf)?,
            logger: EbpfLogger::init(&mut ebpf)?,
            old_read_helper: settings.old_read_helper != 0,
            prober: Prober::new(ebpf, multi, sites),
        })
    }

    /// Loads the programs with room for `slots` events, and has them read `counters`.
    pub fn reading(counters: &Counters, slots: usize, filtered: bool) -> Result<Self> {
        let only_software = counters.are_software() && slots == counters.states().len();
        let mut instance = Self::load(slots, only_software, filtered)?;
        for (event, cpu, counter) in counters.descriptors() {
            instance.maps.install_counter(event, cpu, counter)?;
        }
        instance.maps.start_events(counters.running())?;
        Ok(instance)
    }

    pub fn has_uprobe_multi(&self) -> bool {
        self.prober.has_uprobe_multi()
    }

    pub fn uses_old_read_helper(&self) -> bool {
        self.old_read_helper
    }

    /// Passes the programs' aya-log messages on to fnpmu's log.
    pub fn flush_log(&mut self) {
        self.logger.flush();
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

/// Attaches the hook that sees memory faults. It needs the kernel's BTF (`CONFIG_DEBUG_INFO_BTF`).
fn follow_faults(ebpf: &mut Ebpf) -> Result<()> {
    let program = hook(ebpf, "fnpmu_signal")?;
    program.load()?;
    program.attach("signal_deliver")?;
    Ok(())
}

fn load_hooks(mut settings: Settings) -> Result<Ebpf> {
    // The verifier removes the code of the messages below this level.
    let is_verbose = tracing::enabled!(tracing::Level::DEBUG);
    let level = if is_verbose {
        Level::Debug
    } else {
        Level::Warn
    } as u8;
    let mut ebpf = EbpfLoader::new()
        // The programs use no kernel types, so they need no relocation against the kernel's.
        .btf(None)
        .verifier_log_level(VerifierLogLevel::DEBUG)
        .override_global("SETTINGS", &*settings.as_mut_bytes(), true)
        .override_global(aya_log::LEVEL, &level, true)
        .load(OBJECT)?;
    for program in ["fnpmu_switch", "fnpmu_end"] {
        hook(&mut ebpf, program)?.load()?;
    }
    Ok(ebpf)
}

pub(super) fn pid_namespace() -> Result<PidNamespace> {
    let namespace = fs::metadata("/proc/self/ns/pid").context("cannot read /proc: mount it")?;
    Ok(match namespace.ino() {
        INITIAL_PID_NAMESPACE => PidNamespace::default(),
        inode => {
            // The helper takes the kernel's own encoding: `MKDEV` in include/linux/kdev_t.h.
            let (major, minor) = (libc::major(namespace.dev()), libc::minor(namespace.dev()));
            let device = u64::from(major) << 20 | u64::from(minor);
            PidNamespace { device, inode }
        }
    })
}
