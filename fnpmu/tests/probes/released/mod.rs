//! Holds fnpmu to the files, flags and metrics of release 0.1.0, which users depend on.
//! `fixtures/release-0.1.0/README.md` says where each fixture came from.

mod configurations;
mod flags;
mod metrics;
mod reports;

use std::fs;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/release-0.1.0");

fn path(fixture: &str) -> String {
    format!("{FIXTURES}/{fixture}")
}

fn read(fixture: &str) -> String {
    fs::read_to_string(path(fixture)).unwrap()
}
