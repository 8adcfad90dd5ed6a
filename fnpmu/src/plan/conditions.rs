//! Reads what the safety and the cost of a probe depend on besides the code.

use crate::code::{Conditions, Execution, Site};
use crate::kernel::{emulates_arm64_nop, seccomp, shadow_stack};
use crate::process::Process;

/// How the running kernel runs the instruction at `site`. The decoders know only the oldest.
pub fn execution(site: &Site) -> Execution {
    match site.instruction == "nop" && emulates_arm64_nop() {
        true => Execution::Emulated,
        false => site.execution,
    }
}

/// The conditions in one running process.
pub fn conditions_in(process: &Process) -> Conditions {
    Conditions {
        file_wide: false,
        seccomp_kills_uretprobe: seccomp::sees_uretprobe() && process.has_seccomp_filter(),
        shadow_stack: shadow_stack::may_be_in(process.live_thread().unwrap_or(process.pid)),
    }
}

/// The conditions for probes that fire in every process, of which nothing is known.
pub fn conditions_anywhere() -> Conditions {
    Conditions {
        file_wide: true,
        seccomp_kills_uretprobe: seccomp::sees_uretprobe(),
        shadow_stack: shadow_stack::is_supported(),
    }
}
