//! BPF, perf and ptrace. No other module may use aya or open a perf event.

mod aya_gaps;
mod breakpoint;
mod calibration;
mod clock;
pub mod counter;
mod function_states;
#[allow(dead_code, reason = "the collector does not use guards yet")]
mod guard;
mod hold;
mod instance;
mod lease;
mod link;
mod maps;
mod pages;
mod perf;
mod pool;
pub mod privilege;
mod prober;
mod proc_files;
mod ring;
pub mod seccomp;
pub mod shadow_stack;
mod shared;
pub mod sideband;
pub mod signals;
mod sites;
mod witness;

pub use breakpoint::Breakpoint;
pub use calibration::{CALIBRATION_FUNCTIONS, CalibrationFunction, CalibrationSite};
pub use clock::{monotonic_ns, process_cpu_ns, thread_cpu_ns};
#[allow(unused_imports, reason = "the collector does not use guards yet")]
pub use guard::{Guard, GuardReport, Guards, Place, disarm_guards};
pub use hold::{Release, Traced, is_followed};
pub use instance::Instance;
pub use lease::{Lease, LeaseRefusal};
pub use link::{Link, LinkCloser, Urgency};
pub use maps::Maps;
pub use pages::share_pages;
pub use prober::{AttachPoint, ProbeScope, Prober, Program};
pub use proc_files::{memory_map, status};
pub use shared::{Alarm, SharedState};
pub use witness::GroupWitness;
