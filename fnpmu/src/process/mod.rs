//! Selects processes, finds the files that they map, and launches commands.

mod address_space;
mod cgroup;
mod file_watcher;
mod identity;
mod launch;
mod libraries;
mod live;
mod members;
mod memory;
mod namespace;
mod objects;
mod program;
mod selector;
mod settled;
mod started;

pub use address_space::{AddressSpace, CodeAt, Mapping};
pub use cgroup::CgroupRule;
pub use file_watcher::FileWatcher;
pub use launch::{exit_status, launch, raise_file_limit};
pub use libraries::libraries_of;
pub use live::Process;
pub use members::{Change, Members, selected_processes};
pub use memory::{Memory, Semaphore, Semaphores};
pub use namespace::{require_own_proc, sees_all_processes};
pub use objects::{Loaded, Objects};
pub use program::{Program, PtraceUse, PtraceUses};
pub use selector::Selector;
pub use started::{StartedNames, typed_name};
