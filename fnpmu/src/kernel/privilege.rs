//! The capabilities that measuring needs.

use anyhow::{Result, ensure};
use rustix::thread::{CapabilitySet, capabilities};

/// The capabilities without which no program can be loaded, of those that this process lacks.
pub fn missing() -> Vec<&'static str> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ]
    .into_iter()
    .filter(|(needed, _)| !held.intersects(*needed | CapabilitySet::SYS_ADMIN))
    .map(|(_, name)| name)
    .collect()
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
