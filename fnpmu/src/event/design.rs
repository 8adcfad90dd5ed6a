//! Which design of core a PMU belongs to, which decides what its events count.

/// The designs between which the meanings or the codes of events differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Design {
    #[strum(to_string = "Intel's large cores since Skylake")]
    Skylake,
    /// Intel's small cores in Alder Lake and Raptor Lake.
    Gracemont,
    /// Intel's small cores in Meteor Lake and Sierra Forest.
    Crestmont,
    #[strum(to_string = "this Intel core")]
    OtherIntel,
    #[strum(to_string = "Zen 1")]
    Zen1,
    #[strum(to_string = "Zen 2 and later")]
    Zen2,
    /// An Arm core whose generic events count reads and writes together, as Neoverse's do.
    Arm,
    /// An Arm core for which the kernel has a table of cache events of its own.
    #[strum(to_string = "Arm")]
    OlderArm,
    #[strum(to_string = "this CPU")]
    Unknown,
}

/// What `/proc/cpuinfo` says about an x86 processor.
#[derive(Clone, Debug, Default)]
pub struct Processor {
    vendor: String,
    family: u32,
    model: u32,
    pub is_virtual: bool,
}

impl Processor {
    pub fn parse(cpuinfo: &str) -> Self {
        let field = |name: &str| {
            let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
            let found = fields.find(|(key, _)| key.trim() == name);
            found.map_or("", |(_, value)| value.trim())
        };
        Self {
            vendor: field("vendor_id").to_owned(),
            family: field("cpu family").parse().unwrap_or(0),
            model: field("model").parse().unwrap_or(0),
            is_virtual: field("flags").split(' ').any(|flag| flag == "hypervisor"),
        }
    }

    /// `driver` is the name that `intel_pmu_init` in arch/x86/events/intel/core.c gives the PMU.
    pub fn design(&self, pmu: &str, driver: &str) -> Design {
        const LARGE: [&str; 3] = ["skylake", "icelake", "_rapids"];
        // These have a `*_perf_cache_map` in drivers/perf/arm_pmuv3.c that redefines loads.
        const OLDER_ARM: [&str; 5] = ["_a57", "_a72", "_a73", "thunder", "vulcan"];
        if pmu.starts_with("armv") {
            return match OLDER_ARM.iter().any(|end| pmu.ends_with(end)) {
                true => Design::OlderArm,
                false => Design::Arm,
            };
        }
        match (self.vendor.as_str(), pmu, driver) {
            ("GenuineIntel", "cpu_core", _) => Design::Skylake,
            ("GenuineIntel", "cpu_atom", "alderlake_hybrid") | (_, _, "gracemont") => {
                Design::Gracemont
            }
            ("GenuineIntel", "cpu_atom", "meteorlake_hybrid") | (_, _, "crestmont") => {
                Design::Crestmont
            }
            ("GenuineIntel", ..) if LARGE.iter().any(|end| driver.ends_with(end)) => {
                Design::Skylake
            }
            ("GenuineIntel", ..) => Design::OtherIntel,
            ("AuthenticAMD", ..) => match (self.family, self.model) {
                (..0x17, _) => Design::Unknown,
                (0x17, ..0x30) => Design::Zen1,
                _ => Design::Zen2,
            },
            _ => Design::Unknown,
        }
    }
}
