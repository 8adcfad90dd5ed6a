//! fnpmu counts hardware events per function and per thread in running programs.
//!
//! The product is the `fnpmu` command. Its flags, JSON and metrics are the stable interface;
//! this library offers only the entry point.

mod binary;
mod code;
mod collect;
mod command;
mod config;
mod crypto;
mod error;
mod event;
mod export;
mod hunt;
mod kernel;
mod model;
mod plan;
mod process;
mod suggest;
mod top;

#[cfg(fuzzing)]
pub use binary::exercise;
pub use command::run;
