//! What the tests share: compiling programs, running them and `fnpmu`, and reading its reports.

mod compile;
mod http;
mod place;
mod process;
mod report;
mod screen;
mod stat;

pub use compile::{Program, Scratch, compile};
pub use http::get;
pub use place::{free_port, in_guest, provided, require_guest, scale};
pub use process::{Finished, Process, run, wait_until};
pub use report::{Report, Row, assert_near};
pub use screen::Screen;
pub use stat::{Measuring, Outcome, Stat, fnpmu};
