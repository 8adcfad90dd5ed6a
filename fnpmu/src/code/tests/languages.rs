//! C++ and Go.

use std::collections::BTreeMap;
use std::process::Command;

use super::fixture::{Built, Plans};
use crate::code::ExitChoice;

#[test]
#[ignore = "needs g++ and arm64-gcc: run cargo xtask test"]
fn exceptions() {
    for compiler in ["g++", "aarch64-linux-gnu-g++"] {
        for flags in ["-O0", "-O2", "-O2 -fno-pie -no-pie"] {
            let mut plans = Built::new(compiler, flags, "exceptions.cc").plans();
            let exits = plans.returns("catches");
            assert!(
                matches!(&exits[..], [exit] if !exit.borrowed && !exit.cut),
                "{exits:?}"
            );
        }
    }
}

fn go(arch: &str, flags: &[&str], file: &str) -> Built {
    Built::by(
        Command::new("go")
            .arg("build")
            .args(flags)
            .env("GOARCH", arch),
        file,
    )
}

fn check_go(plans: &mut Plans) {
    for (name, exits, checks_stack) in [
        ("leaf", 1, false),
        ("grows", 1, true),
        ("huge", 1, true),
        ("recovers", 1, true),
        ("chooses", 10, true),
    ] {
        let name = format!("main.{name}");
        let probes = plans.probes(&name);
        assert_eq!(plans.exits(&name), vec![format!("{name} ret"); exits]);
        assert!(!checks_stack || probes.entry.moved_past >= 2, "{probes:?}");
        assert!(!probes.entry.loops);
        let scheduler = probes.go.unwrap();
        let sites = scheduler.pause.iter().chain(&scheduler.resume);
        let owners = sites.map(|site| plans.object.symbol_at(site.address).unwrap());
        let names = owners.map(|owner| plans.object.raw_name(owner).trim_end_matches(".abi0"));
        assert_eq!(
            names.collect::<Vec<_>>(),
            ["runtime.mcall", "runtime.morestack", "runtime.gogo"]
        );
    }
    assert_eq!(plans.skip("runtime.mcall"), "go_assembly");
    assert_eq!(plans.skip("runtime.schedule"), "go_runtime");

    // No name is measured twice, once as itself and once as its wrapper.
    let object = plans.object.clone();
    let mut measured = BTreeMap::new();
    for symbol in object
        .symbols()
        .iter()
        .filter(|symbol| object.go().unwrap().contains(symbol.address))
    {
        let name = object.raw_name(symbol).trim_end_matches(".abi0");
        let name = name.trim_end_matches(".forwarder");
        match plans.plan_at(symbol.address, symbol.size) {
            Ok(probes) => {
                assert!(probes.go.is_some(), "{name}");
                let earlier = measured.insert(name, symbol.address);
                assert!(
                    earlier.is_none_or(|other| other == symbol.address) || name.contains('['),
                    "{name}"
                );
            }
            Err(skip) => assert!(
                ["go_assembly", "go_runtime", "unsafe_entry"].contains(&skip.kind.as_ref()),
                "{name}: {skip:?}"
            ),
        }
    }
    assert!(measured.len() > 800, "{}", measured.len());
}

#[test]
#[ignore = "needs go: run cargo xtask test"]
fn go_functions() {
    for arch in ["amd64", "arm64"] {
        for flags in [&[][..], &["-ldflags=-s -w"], &["-buildmode=pie"]] {
            println!("{arch} {flags:?}");
            let built = go(arch, flags, "goroutines.go");
            check_go(&mut built.plans_with(ExitChoice::Ret));
            assert_eq!(
                built.plans_with(ExitChoice::Uretprobe).skip("main.leaf"),
                "uretprobe_on_go"
            );
        }
    }
}

#[test]
#[ignore = "needs go: run cargo xtask test"]
fn c_in_a_go_program() {
    let built = go("", &[], "cgo.go");
    let mut plans = built.plans();
    assert_eq!(plans.probes("c_leaf").go, None);
    assert!(plans.probes("main.main").go.is_some());
    assert_eq!(
        built.plans_with(ExitChoice::Uretprobe).skip("c_leaf"),
        "uretprobe_on_go"
    );
}
