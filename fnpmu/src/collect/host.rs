//! What a report says about the machine.

use crate::model::Host;

pub fn describe() -> Host {
    let system = rustix::system::uname();
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = cpu.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim().to_owned())
    };
    // Arm cores have no model name, only the numbers of their maker and design.
    let numbers = || {
        Some(format!(
            "implementer {} part {}",
            field("CPU implementer")?,
            field("CPU part")?
        ))
    };
    Host {
        name: system.nodename().to_string_lossy().into_owned(),
        cpu_model: field("model name")
            .or_else(numbers)
            .unwrap_or_else(|| "unknown".into()),
        kernel: system.release().to_string_lossy().into_owned(),
    }
}
