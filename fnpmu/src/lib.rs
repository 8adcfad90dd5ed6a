//! fnpmu counts hardware events per function and per thread in running programs.
//!
//! The product is the `fnpmu` command. Its flags, JSON and metrics are the stable interface;
//! this library offers only the entry point.

mod binary;
mod budget;
mod code;
mod collect;
mod command;
mod config;

mod doctor;
mod error;
mod event;
mod hunt;
mod kernel;
mod list;
mod logging;
mod model;
mod output;
mod plan;
mod process;
mod render;
mod sampling;
#[cfg(test)]
#[path = "../../fnpmu-common/src/tests/seeded.rs"]
mod seeded;
mod selftest;
mod server;
mod session;
mod source;
mod store;
mod suggest;
mod text;
mod tls;
mod top;
mod yaml;

#[cfg(fuzzing)]
pub use binary::exercise;
pub use command::run;
