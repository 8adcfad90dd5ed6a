//! Every released flag is still accepted, with the values that it took.

use super::read;
use crate::rig::{Finished, fnpmu, run};

/// clap checks each flag and its value before it reaches `--help`, and then nothing is run.
fn parse(line: &str) -> Finished {
    run(fnpmu(&[]).args(line.split(' ')).arg("--help"))
}

#[test]
fn each_is_still_accepted() {
    // These show that `--help` hides neither an unknown flag nor a bad value.
    parse("stat --no-such-flag").exited_with(2);
    parse("stat --duration soon").exited_with(2);
    for line in read("flags.txt").lines() {
        parse(line).success();
    }
}
