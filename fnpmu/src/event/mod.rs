//! Turns perf's event syntax into `perf_event_attr` encodings. Nothing here needs privileges.

mod cpu_list;
mod design;
mod encoding;
mod generic;
mod machine;
mod meaning;
mod modifiers;
mod pmu;
mod resolve;
mod selection;
mod syntax;
mod vendor;
mod waits;
mod watchpoint;

pub use cpu_list::{format_cpus, parse_cpus};
pub use encoding::{Bias, Encoding, Event, Source};
pub use machine::Machine;
pub use meaning::{DRAM_LOADS, PAGE_WALKS, counts_only_hits, substitutes};
pub use selection::{
    Selection, catalogue, describe, describe_known, named, preset_names, select, software_fallback,
};
pub use waits::with_waits;

#[cfg(test)]
pub mod tests;
