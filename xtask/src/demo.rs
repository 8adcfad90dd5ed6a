//! The first command that a newcomer runs. It needs Rust and nothing else.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::builds::Artifacts;
use crate::shell::{as_root, cargo, say};

pub fn run(args: &[String]) -> Result<ExitCode> {
    say("building fnpmu");
    let mut build = cargo();
    build.args(["build", "--locked", "--release", "--package", "fnpmu"]);
    let built = Artifacts::of(&mut build)?;
    let fnpmu = built.fnpmu()?;

    say(&format!("running {} demo as root", fnpmu.display()));
    let status = as_root(fnpmu).arg("demo").args(args).status();
    let status = status.context("cannot start sudo: install it, or run this as root")?;
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}
