//! Turns perf's event syntax into `perf_event_attr` encodings. Nothing here needs privileges.

mod cpu_list;
mod encoding;
mod generic;
mod machine;
mod modifiers;
mod pmu;
mod resolve;
mod selection;
mod syntax;
mod vendor;
mod watchpoint;

pub use cpu_list::{format_cpus, parse_cpus};
pub use encoding::{Bias, Encoding, Event, Source};
pub use machine::Machine;
pub use selection::{
    Selection, catalogue, describe, describe_known, named, preset_names, select, software_fallback,
};

#[cfg(test)]
mod tests;
