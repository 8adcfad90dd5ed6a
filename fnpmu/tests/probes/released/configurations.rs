//! Configurations that the release accepted are still valid, and still select the same things.

use std::fs;
use std::process::Command;

use super::{path, read};
use crate::rig::{Finished, Scratch, fnpmu, run};

fn check_command(file: &str) -> Command {
    fnpmu(&["serve", "--config.check", "--config.file", file])
}

#[track_caller]
fn check(file: &str) -> Finished {
    run(&mut check_command(file)).success()
}

/// Compares each target's name, functions and number of events with what the release printed. The
/// numbers of series are left out, because they grow with each new metric.
#[track_caller]
fn assert_same_targets(checked: &Finished, released: &str) {
    let targets = |text: &str| -> Vec<String> {
        let lines = text.lines().filter(|line| line.starts_with("target "));
        let without_series = lines.map(|line| line.rsplit_once(", ").unwrap().0);
        without_series.map(str::to_owned).collect()
    };
    assert!(!targets(released).is_empty());
    assert_eq!(targets(&checked.stdout), targets(released), "{checked}");
    for line in released.lines() {
        if let Some((_, patterns)) = line.split_once("one function each: ") {
            let is_listed = checked.stdout.contains(&format!(" {patterns}\n"));
            assert!(is_listed, "expected {patterns} from {checked}");
        }
    }
}

/// What these select depends on the machine's PMU and on the servers that run on it.
#[test]
fn the_examples_of_the_packages_and_the_manual_are_valid() {
    for (name, target) in [
        ("packaged", "example"),
        ("kubernetes", "example"),
        ("manual", "web"),
    ] {
        let checked = check(&path(&format!("configurations/{name}.yml")));
        assert!(
            checked.stdout.contains(&format!("target {target}:")),
            "{checked}"
        );
    }
}

#[test]
fn every_key_anchor_and_spelling_selects_what_it_did() {
    for name in ["every-key", "spellings", "hunt", "daemon"] {
        let checked = check(&path(&format!("configurations/{name}.yml")));
        assert_same_targets(&checked, &read(&format!("configurations/{name}.txt")));
    }
}

#[test]
fn a_file_that_was_saved_on_windows_selects_the_same() {
    let text = read("configurations/spellings.yml");
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let encodings: [Vec<u8>; 3] = [
        text.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    let scratch = Scratch::new();
    let file = scratch.file("fnpmu.yml");
    for bytes in encodings {
        fs::write(&file, bytes).unwrap();
        assert_same_targets(&check(&file), &read("configurations/spellings.txt"));
    }
}

#[test]
#[ignore = "needs openssl: run cargo xtask test"]
fn web_configurations_are_valid() {
    let scratch = Scratch::new();
    let file = scratch.file("web.yml");
    let check_web = |name: &str| {
        fs::write(&file, read(&format!("web/{name}.yml"))).unwrap();
        let mut command = check_command(&path("configurations/hunt.yml"));
        run(command.args(["--web.config.file", &file]))
    };
    // This shows that the check reads the web configuration and the files that it names.
    check_web("packaged").exited_with(2).said("server.crt");
    crate::endpoint::issue(&scratch, "server");
    for name in ["packaged", "manual", "every-key", "comments"] {
        check_web(name).success();
    }
}
