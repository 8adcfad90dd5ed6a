//! Snapshots from other hosts: one daemon over HTTP, or a fleet of them through Prometheus.

mod address;
mod client;
pub mod fleet;

pub use client::{Client, ClientArgs};
