//! The daemon's configuration file, and the values that it shares with flags.

mod budget;

pub use budget::Budget;
