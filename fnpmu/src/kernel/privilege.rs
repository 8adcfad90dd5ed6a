//! The capabilities that measuring needs.

use anyhow::{Result, ensure};
use rustix::thread::{CapabilitySet, capabilities};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    Bpf,
    Perfmon,
    SysAdmin,
    SysPtrace,
    DacReadSearch,
    CheckpointRestore,
    Kill,
    DacOverride,
    Lease,
    SysNice,
    IpcLock,
}

impl Capability {
    pub const ALL: [Self; 11] = [
        Self::Bpf,
        Self::Perfmon,
        Self::SysAdmin,
        Self::SysPtrace,
        Self::DacReadSearch,
        Self::CheckpointRestore,
        Self::Kill,
        Self::DacOverride,
        Self::Lease,
        Self::SysNice,
        Self::IpcLock,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bpf => "CAP_BPF",
            Self::Perfmon => "CAP_PERFMON",
            Self::SysAdmin => "CAP_SYS_ADMIN",
            Self::SysPtrace => "CAP_SYS_PTRACE",
            Self::DacReadSearch => "CAP_DAC_READ_SEARCH",
            Self::CheckpointRestore => "CAP_CHECKPOINT_RESTORE",
            Self::Kill => "CAP_KILL",
            Self::DacOverride => "CAP_DAC_OVERRIDE",
            Self::Lease => "CAP_LEASE",
            Self::SysNice => "CAP_SYS_NICE",
            Self::IpcLock => "CAP_IPC_LOCK",
        }
    }

    /// Whether this process has the capability, or a wider one that the kernel accepts instead.
    pub fn is_held(self) -> bool {
        type Set = CapabilitySet;
        let enough = match self {
            Self::Bpf => Set::BPF | Set::SYS_ADMIN,
            Self::Perfmon => Set::PERFMON | Set::SYS_ADMIN,
            Self::SysAdmin => Set::SYS_ADMIN,
            Self::SysPtrace => Set::SYS_PTRACE,
            Self::DacReadSearch => Set::DAC_READ_SEARCH | Set::DAC_OVERRIDE,
            Self::CheckpointRestore => Set::CHECKPOINT_RESTORE | Set::SYS_ADMIN,
            Self::Kill => Set::KILL,
            Self::DacOverride => Set::DAC_OVERRIDE,
            Self::Lease => Set::LEASE,
            Self::SysNice => Set::SYS_NICE,
            Self::IpcLock => Set::IPC_LOCK,
        };
        capabilities(None).is_ok_and(|sets| sets.effective.intersects(enough))
    }
}

/// The capabilities that loading a program needs and this process lacks.
pub fn missing() -> Vec<&'static str> {
    let needed = [Capability::Bpf, Capability::Perfmon].into_iter();
    let lacking = needed.filter(|needed| !needed.is_held());
    lacking.map(Capability::name).collect()
}

pub fn require() -> Result<()> {
    let missing = missing();
    ensure!(
        missing.is_empty(),
        "measuring needs root, and this process lacks {}: run it with sudo",
        missing.join(" and ")
    );
    Ok(())
}
