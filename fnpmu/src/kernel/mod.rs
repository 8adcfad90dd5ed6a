//! BPF, perf and ptrace. No other module may use aya or open a perf event.

mod aya_gaps;
mod breakpoint;
mod calibration;
mod clock;
pub mod counter;
mod function_states;
mod guard;
mod heap;
mod hold;
mod instance;
mod keys;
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
mod switch_hook;
mod types;
mod witness;
pub mod workload;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use breakpoint::Breakpoint;
pub use calibration::{
    CALIBRATION_FUNCTIONS, CalibrationFunction, CalibrationSite, within_calibration_call,
};
pub use clock::{monotonic_ns, process_cpu_ns, thread_cpu_ns};
pub use guard::{Detach, Guard, GuardReport, Guards, Place, before_fatal_signal, disarm_guards};
pub use heap::release_freed_memory;
pub use hold::{Release, Traced, is_followed, is_ptrace_forbidden};
pub use instance::Instance;
pub use keys::{KeyMaps, MAX_TABLE_ROWS, Needs};
pub use lease::{Lease, LeaseRefusal};
pub use link::{Link, LinkCloser, Urgency};
pub use maps::Maps;
pub use pages::share_pages;
pub use prober::{AttachPoint, ProbeScope, Prober, Program};
pub use proc_files::{memory_map, status};
pub use shared::{Alarm, Prices, SharedState, SwitchPrices};
pub use types::emulates_arm64_nop;
pub use witness::GroupWitness;

/// Locks `mutex`, even if a thread has panicked while it held it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
