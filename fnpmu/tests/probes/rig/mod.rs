//! What the tests share: compiling programs, running them and `fnpmu`, and reading its reports.

mod compile;
mod place;
mod process;
mod report;
mod stat;

pub use compile::{Program, Scratch, compile};
pub use place::{Arch, arch, free_port, in_guest, provided, require_guest, scale};
pub use process::{Finished, Process, run, wait_until};
pub use report::{Count, Report, Row, assert_near};
pub use stat::{Measuring, Outcome, Stat, fnpmu};
