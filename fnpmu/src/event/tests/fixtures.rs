//! Sysfs trees of machines that the tests do not run on.

use std::fs;
use std::ops::Deref;
use std::path::Path;

use tempfile::TempDir;

use crate::event::Machine;

// A line is a folder, then its files as NAME=CONTENTS.

const COMMON: &str = "
    software type=1
    tracepoint type=2
    breakpoint type=5
    uprobe type=7";

pub const GUEST: &str = "
    msr type=9
    msr/format event=config:0-63
    msr/events tsc=event=0x00 smi=event=0x04";

pub const INTEL_HYBRID: &str = "
    cpu_core type=4 cpus=0-3,8-9
    cpu_core/format event=config:0-7 umask=config:8-15 edge=config:18 pc=config:19 inv=config:23
    cpu_core/format cmask=config:24-31 offcore_rsp=config1:0-63 ldlat=config1:0-15
    cpu_core/events cpu-cycles=event=0x3c instructions=event=0xc0 slots=event=0x00,umask=0x4
    cpu_core/events mem-loads=event=0xcd,umask=0x1,ldlat=3 branch-instructions=event=0xc4
    cpu_atom type=10 cpus=12-15
    cpu_atom/format event=config:0-7 umask=config:8-15 pc=config:19 ldlat=config1:0-15
    cpu_atom/events cpu-cycles=event=0x3c instructions=event=0xc0
    cpu_atom/events mem-loads=event=0xd0,umask=0x5,ldlat=3
    cpu_core/caps pmu_name=alderlake_hybrid
    cpu_atom/caps pmu_name=alderlake_hybrid
    intel_pt type=11
    power type=12 cpumask=0
    power/format event=config:0-7
    power/events energy-pkg=event=0x02 energy-pkg.unit=Joules
    uncore_imc_0 type=13 cpumask=0
    uncore_imc_0/format event=config:0-7";

pub const AMD: &str = "
    cpu type=4
    cpu/format event=config:0-7,32-35 umask=config:8-15 edge=config:18 inv=config:23
    cpu/format cmask=config:24-31
    cpu/events cpu-cycles=event=0x76 instructions=event=0xc0 branch-instructions=event=0xc2
    cpu/events cache-misses=event=0x64,umask=0x09 op-cache=event=0x28f,umask=0x7
    cpu/events op-cache.scale=2 by-port=event=0x10,umask=?
    ibs_op type=8
    amd_l3 type=11 cpumask=0,8
    amd_l3/format event=config:0-7";

pub const ARM: &str = "
    armv8_pmuv3_0 type=8 cpus=0-3
    armv8_pmuv3_0/format event=config:0-15 long=config1:0
    armv8_pmuv3_0/events inst_retired=event=0x0008 cpu_cycles=event=0x0011 l1d_cache=event=0x0004
    arm_spe_0 type=9 cpumask=0-3";

pub const ARM_BIG_LITTLE: &str = "
    armv8_cortex_a53 type=8 cpus=0-3
    armv8_cortex_a53/format event=config:0-15
    armv8_cortex_a53/events inst_retired=event=0x0008
    armv8_cortex_a72 type=9 cpus=4-5
    armv8_cortex_a72/format event=config:0-15
    armv8_cortex_a72/events inst_retired=event=0x0008 inst_spec=event=0x001b";

pub const SKYLAKE: &str = "
    cpu type=4
    cpu/caps pmu_name=skylake
    cpu/format event=config:0-7 umask=config:8-15 pc=config:19";

pub const SAPPHIRE_RAPIDS: &str = "
    cpu type=4
    cpu/caps pmu_name=sapphire_rapids
    cpu/format event=config:0-7 umask=config:8-15 pc=config:19
    cpu/events slots=event=0x00,umask=0x4 topdown-be-bound=event=0x00,umask=0x83";

pub const NEOVERSE: &str = "
    armv8_neoverse_n1 type=8 cpus=0-3
    armv8_neoverse_n1/format event=config:0-15
    armv8_neoverse_n1/events inst_retired=event=0x0008 dtlb_walk=event=0x0034
    armv8_neoverse_n1/events ll_cache_miss_rd=event=0x0037";

// These stand for `/proc/cpuinfo`.

pub const INTEL_CPU: &str = "vendor_id : GenuineIntel\nflags : fpu";
pub const VIRTUAL_INTEL_CPU: &str = "vendor_id : GenuineIntel\nflags : fpu hypervisor";
pub const ZEN_1: &str = "vendor_id : AuthenticAMD\ncpu family : 23\nmodel : 1";
pub const ZEN_4: &str = "vendor_id : AuthenticAMD\ncpu family : 25\nmodel : 17\nmodel name : EPYC";

pub struct Fixture {
    machine: Machine,
    root: TempDir,
}

impl Fixture {
    pub fn new(pmus: &str) -> Self {
        Self::of_cpu(pmus, "")
    }

    pub fn of_cpu(pmus: &str, cpuinfo: &str) -> Self {
        let root = TempDir::new().unwrap();
        for table in [COMMON, pmus] {
            write(&root.path().join("bus/event_source/devices"), table);
        }
        Self {
            machine: Machine::described_by(root.path(), cpuinfo),
            root,
        }
    }

    pub fn with_tracepoints(self, table: &str) -> Self {
        write(&self.root.path().join("kernel/tracing/events"), table);
        self
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }
}

impl Deref for Fixture {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

fn write(under: &Path, table: &str) {
    for (folder, files) in table.lines().filter_map(|line| line.trim().split_once(' ')) {
        let folder = under.join(folder);
        fs::create_dir_all(&folder).unwrap();
        for (name, contents) in files.split(' ').map(|file| file.split_once('=').unwrap()) {
            fs::write(folder.join(name), format!("{contents}\n")).unwrap();
        }
    }
}
