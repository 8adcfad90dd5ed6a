//! The door to the kernel: BPF, perf and ptrace. The only user of aya and of raw system calls.

mod calibration;
mod clock;
pub mod counter;
mod gates;
mod hold;
mod instance;
mod link;
mod maps;
mod memory;
mod multi;
mod pages;
pub mod privilege;
mod prober;
mod ring;
pub mod seccomp;
pub mod sideband;
mod single;
mod sys;
mod table;

pub use calibration::{CALIBRATION_FUNCTIONS, CalibrationFunction};
pub use clock::{monotonic_ns, process_cpu_ns, thread_cpu_ns};
pub use gates::{Alarm, Gates};
pub use hold::Held;
pub use instance::Instance;
pub use link::{Link, Reaper};
pub use maps::Maps;
pub use memory::memory_map;
pub use pages::share_pages;
pub use prober::{Prober, Program, Reach, Spot};
