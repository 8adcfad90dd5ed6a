//! This machine's PMUs and tracepoints, as sysfs and tracefs describe them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use perf_event_open_sys::bindings::PERF_TYPE_RAW;

use super::Encoding;
use super::design::{Design, Processor};
use super::pmu::{Pmu, PmuKind, file_names};

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Sorted by name.
    pub(super) pmus: Vec<Pmu>,
    sysfs: PathBuf,
    processor: Processor,
    /// The sysfs tree is this machine's own. libpfm4 is asked only then, as it detects the CPU.
    pub(super) is_local: bool,
}

impl Machine {
    pub fn discover() -> Self {
        static CPUINFO: LazyLock<String> =
            LazyLock::new(|| fs::read_to_string("/proc/cpuinfo").unwrap_or_default());
        Self {
            is_local: true,
            ..Self::described_by(Path::new("/sys"), &CPUINFO)
        }
    }

    /// The machine with this sysfs tree and this text in `/proc/cpuinfo`.
    pub fn described_by(root: &Path, cpuinfo: &str) -> Self {
        let devices = root.join("bus/event_source/devices");
        let names = file_names(&devices).into_iter();
        Self {
            pmus: names.filter_map(|name| Pmu::read(&devices, name)).collect(),
            sysfs: root.to_owned(),
            processor: Processor::parse(cpuinfo),
            is_local: false,
        }
    }

    /// Returns whether the kernel drives any hardware counters of the cores.
    pub fn has_pmu(&self) -> bool {
        self.cores().next().is_some()
    }

    /// Whether the CPU says that a hypervisor runs it. An Arm CPU does not tell.
    pub fn is_virtual(&self) -> bool {
        self.processor.is_virtual
    }

    /// The CPUs of each kind of core, or nothing if all are alike.
    pub fn core_kinds(&self) -> Vec<Vec<u32>> {
        self.cores().filter_map(|pmu| self.cpus_of(pmu)).collect()
    }

    pub(super) fn design_of(&self, pmu: &Pmu) -> Design {
        let driver = pmu.text("caps", "pmu_name").unwrap_or_default();
        self.processor.design(&pmu.name, &driver)
    }

    /// Returns whether the core is known to lack a raw code, which opens anyway and never counts.
    pub fn lacks(&self, encoding: &Encoding) -> bool {
        let meant = |pmu: &&Pmu| [pmu.r#type, PERF_TYPE_RAW].contains(&encoding.r#type);
        let pmu = self.cores().find(meant);
        pmu.is_some_and(|pmu| pmu.lacks(encoding.config))
    }

    /// Yields one PMU for each kind of core.
    pub(super) fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.kind == PmuKind::Core)
    }

    /// Yields the PMUs whose events can be counted in a function.
    pub(super) fn usable_pmus(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.refusal().is_none())
    }

    /// Returns the CPUs of `pmu`, if there are cores of another kind.
    pub(super) fn cpus_of(&self, pmu: &Pmu) -> Option<Vec<u32>> {
        pmu.cpus.clone().filter(|_| self.cores().count() > 1)
    }

    /// Returns the PMUs called `name`. As in perf, `uncore_` and an instance number are optional.
    pub(super) fn pmus_named(&self, name: &str) -> Vec<&Pmu> {
        if let Some(exact) = self.pmus.iter().find(|pmu| pmu.name == name) {
            return vec![exact];
        }
        let is_instance = |full: &str| {
            let stem = full.trim_end_matches(|last: char| last.is_ascii_digit());
            full == name || stem.strip_suffix('_') == Some(name)
        };
        let matches = |pmu: &&Pmu| {
            is_instance(&pmu.name)
                || pmu.name.strip_prefix("uncore_").is_some_and(is_instance)
                || name == "cpu" && pmu.is_intel_hybrid()
        };
        self.pmus.iter().filter(matches).collect()
    }

    /// Returns tracefs's `events` folder, or why it cannot be read.
    pub(super) fn tracepoints(&self) -> Result<PathBuf, &'static str> {
        let mut why = "tracepoints need tracefs: mount -t tracefs nodev /sys/kernel/tracing";
        for path in ["kernel/tracing/events", "kernel/debug/tracing/events"] {
            let folder = self.sysfs.join(path);
            match fs::read_dir(&folder) {
                Ok(_) => return Ok(folder),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    why = "tracepoints are named in tracefs, which only root may read: use sudo";
                }
                Err(_) => {}
            }
        }
        Err(why)
    }
}
