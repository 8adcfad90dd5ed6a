//! One loaded copy of the BPF object: its maps, its scheduler hooks and its probe programs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use anyhow::{Context, Result};
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use fnpmu_common::{CpuMeter, KeySettings, PidNamespace, Settings};
use zerocopy::IntoBytes;

use super::aya_gaps::UprobeMulti;
use super::counter::Counters;
use super::keys::Needs;
use super::lock;
use super::maps::{Maps, take};
use super::pool::Membership;
use super::privilege;
use super::prober::Prober;
use super::sites::SiteTable;
use super::switch_hook::Seat;
use super::types::KERNEL_TYPES;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/fnpmu.bpf.o");

/// The inode of the initial PID namespace: `PROC_PID_INIT_INO` in include/linux/proc_ns.h.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The size of the ring for aya-log. The programs write one short message at most.
const LOG_BYTES: u32 = 16 << 10;

pub struct Instance {
    pub prober: Prober,
    logger: EbpfLogger<&'static dyn log::Log>,
    old_read_helper: bool,
    pub maps: Maps,
}

impl Instance {
    /// Loads the programs with room for `events`, and attaches the scheduler hooks.
    ///
    /// With `only_software`, counters are read with `bpf_perf_event_read`. That helper skips the
    /// time on the PMU, which software events never leave (`perf_event_read_local` in
    /// kernel/events/core.c).
    pub fn load(events: usize, only_software: bool, needs: Needs) -> Result<Self> {
        privilege::require()?;
        let (membership, mut seat) = (Arc::new(Membership::new()), Seat::new());
        let mut settings = Settings {
            events: events as u64,
            arm64: cfg!(target_arch = "aarch64").into(),
            old_read_helper: only_software.into(),
            filtered: needs.filtered.into(),
            times_waits: needs.times_waits.into(),
            switch_counts: KERNEL_TYPES.switch_counts.unwrap_or(0).into(),
            keys: KeySettings {
                has_kernel_types: KERNEL_TYPES.exist.into(),
                ..needs.keys
            },
            owner: membership.owner.into(),
            hook_seat: seat.index.into(),
            pid_namespace: pid_namespace()?,
        };
        // Some distributions' kernels withhold `bpf_perf_event_read_value`.
        let ebpf = load_hooks(settings, needs, &membership, &seat).or_else(|error| {
            tracing::debug!("trying the older helper for counters: {error:#}");
            settings.old_read_helper = 1;
            load_hooks(settings, needs, &membership, &seat)
        });
        let mut ebpf = ebpf.context(
            "the kernel refused fnpmu's BPF programs (they need Linux 6.1; `fnpmu doctor` says more)",
        )?;
        let multi = UprobeMulti::new(&ebpf, OBJECT)?;
        for (program, tracepoint) in MAPPING_HOOKS.into_iter().filter(|_| needs.names_frames) {
            let program = hook(&mut ebpf, program)?;
            program.load()?;
            program.attach(tracepoint)?;
        }
        for (program, tracepoint) in HOOKS {
            hook(&mut ebpf, program)?
                .attach(tracepoint)
                .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
        }
        if let Err(error) = follow_faults(&mut ebpf) {
            tracing::debug!("an entry that a signal handler restarts will count twice: {error:#}");
        }
        if needs.times_waits {
            seat.follow_wake_ups(&mut ebpf)?;
        }
        let sites = SiteTable::new(take(&mut ebpf, "SITES")?);
        let maps = Maps::open(&mut ebpf, Arc::clone(&membership))?;
        let shared_state = Arc::clone(&maps.shared_state);
        let logger = EbpfLogger::init(&mut ebpf)?;
        let prober = Prober::new(ebpf, multi, sites, seat, shared_state, membership);
        prober.hook_switches(true)?;
        Ok(Self {
            maps,
            logger,
            old_read_helper: settings.old_read_helper != 0,
            prober,
        })
    }

    /// Loads the programs with room for `slots` events, and has them read `counters`.
    pub fn reading(counters: &Counters, slots: usize, needs: Needs) -> Result<Self> {
        let only_software = counters.are_software() && slots == counters.states().len();
        let mut instance = Self::load(slots, only_software, needs)?;
        for (event, cpu, counter) in counters.descriptors() {
            instance.maps.install_counter(event, cpu, counter)?;
        }
        instance.maps.count_in_hook(counters.of_scheduler)?;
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

const HOOKS: [(&str, &str); 2] = [
    ("fnpmu_end", "sched_process_exit"),
    ("fnpmu_end", "sched_process_exec"),
];

const MAPPING_HOOKS: [(&str, &str); 2] = [
    ("fnpmu_fork", "sched_process_fork"),
    ("fnpmu_exec", "sched_process_exec"),
];

pub(super) fn hook<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint> {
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

/// Returns the one loader. Making a loader parses the kernel's BTF, which takes 20 MiB for a moment.
pub(super) fn loader() -> MutexGuard<'static, EbpfLoader<'static>> {
    static LOADER: LazyLock<Mutex<EbpfLoader>> = LazyLock::new(|| {
        let mut loader = EbpfLoader::new();
        loader
            // The programs use no kernel types, so they need no relocation against the kernel's.
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .map_max_entries("AYA_LOGS", LOG_BYTES);
        if let Ok(cpus) = aya::util::nr_cpus() {
            loader.map_max_entries("CPU_METERS", CpuMeter::CPUS.min(cpus as u32));
        }
        Mutex::new(loader)
    });
    lock(&LOADER)
}

fn load_hooks(
    settings: Settings,
    needs: Needs,
    membership: &Membership,
    seat: &Seat,
) -> Result<Ebpf> {
    // The loader borrows these few words for good.
    let settings = Box::leak(Box::new(settings));
    let mut loader = loader();
    needs.size_maps(&mut loader);
    let mut ebpf = loader
        .override_global("SETTINGS", &*settings.as_mut_bytes(), true)
        .load(OBJECT)?;
    drop(loader);
    membership.share_maps(&mut ebpf)?;
    seat.load(&mut ebpf)?;
    hook(&mut ebpf, "fnpmu_end")?.load()?;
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
