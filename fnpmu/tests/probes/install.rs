//! What `cargo install` leaves works by itself. `cargo xtask test` does the installing.

use std::process::Command;

use crate::rig::{Scratch, provided, run};

fn assert_runs_the_demo(variable: &str) {
    let elsewhere = Scratch::new();
    let mut demo = Command::new(provided(variable));
    demo.arg("demo").current_dir(elsewhere.path());
    let output = run(demo.env_clear().env("PATH", elsewhere.path())).success();
    assert!(output.stdout.contains("They agree."), "{output}");
}

#[test]
#[ignore = "needs root and installed-copy: run cargo xtask test"]
fn an_install_from_git_runs_the_demo() {
    assert_runs_the_demo("FNPMU_TEST_FROM_GIT");
}

#[test]
#[ignore = "needs root and installed-copy: run cargo xtask test"]
fn an_install_from_the_package_runs_the_demo() {
    assert_runs_the_demo("FNPMU_TEST_FROM_PACKAGE");
}
