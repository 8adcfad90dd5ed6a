//! Functions are found as the source names them, and each call counts once.

use std::fs;
use std::process::Command;

use crate::rig::{Process, Program, Report, Scratch, Stat, compile, run};

pub fn stat(patterns: &[&str]) -> Stat {
    let stat = Stat::new(&["-e", "page-faults"]);
    patterns
        .iter()
        .fold(stat, |stat, pattern| stat.args(&["-f", pattern]))
}

/// Asserts that the report has just these rows.
#[track_caller]
pub fn assert_calls(report: &Report, expected: &[(&str, u64)]) {
    let rows = report.functions().into_iter();
    let mut found: Vec<_> = rows.map(|it| (it.text("function"), it.calls())).collect();
    let mut expected = expected.to_vec();
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected, "{report}");
}

pub fn shapes(flags: &[&str]) -> Program {
    compile("names/shapes.c", &[&["@/names/twin.c"], flags].concat())
}

#[track_caller]
pub fn shell(scratch: &Scratch, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(scratch.path());
    run(&mut command).success().stdout
}

#[test]
#[ignore = "needs root and lld: run cargo xtask test"]
fn every_shape_counts_once_however_it_is_linked() {
    let expected = [
        ("main", 1),
        ("twin", 14),
        ("renamed", 7),
        ("picked", 7),
        ("cloned", 7),
        ("bare_assembly", 7),
    ];
    let names = expected.map(|(name, _)| name);
    let lld = ["-B/usr/lib/llvm-22/bin", "-fuse-ld=lld"];
    for flags in [&["-pie"][..], &["-no-pie"], &["-static"], &lld] {
        let stat = stat(&names).args(&["-f", "__renamed"]);
        let report = stat.launch(shapes(flags), &["7"]).report;
        assert_calls(&report, &expected);
        let sharers = &report.function("renamed").json["code"]["shared_with"];
        assert_eq!(*sharers, serde_json::json!(["__renamed"]), "{report}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn parts_that_were_split_off_are_no_second_call() {
    let program = compile("names/rare_paths.c", &["@/names/twin.c"]);
    let symbols = shell(&program.scratch, "nm rare_paths");
    assert!(symbols.contains("split.part.0"), "{symbols}");
    let report = stat(&["split", "chilly"]).launch(&program, &["7"]).report;
    assert_calls(&report, &[("split", 7), ("chilly", 7)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_import_is_probed_in_the_library_that_is_mapped_and_by_version() {
    let scratch = Scratch::new();
    let script = concat!(
        "-Wl,--version-script=",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/programs/names/versions.map"
    );
    let flags = ["-shared", "-fPIC", script];
    scratch.compile_as("libanswer.so", "names/versions.c", &flags);
    let flags = ["-DVERSIONS", "-L.", "-lanswer", "-Wl,-rpath,$ORIGIN"];
    let program = scratch.compile("names/imports.c", &flags);
    shell(&scratch, "mkdir other; cp libanswer.so other");
    for (pattern, calls) in [("answer", 300), ("answer@V1", 100)] {
        let mut command = Command::new(&program);
        let mut target = Process::spawn(command.env("LD_LIBRARY_PATH", scratch.file("other")));
        target.stdout_line("ready");
        let report = stat(&[pattern]).until_exit(target);
        assert_calls(&report, &[(pattern, calls)]);
        let object = report.function(pattern).text("object");
        assert_eq!(object, scratch.file("other/libanswer.so"));
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_ifunc_is_probed_where_each_process_has_chosen_but_not_in_the_vdso() {
    let program = compile("names/imports.c", &[]);
    let targets = [&[][..], &["fancy"]].map(|args| Process::ready(&program, args));
    let pids = format!("{},{}", targets[0].pid(), targets[1].pid());
    let stat = stat(&["moody", "libc:strlen", "libc:time", "awkward"]);
    let measuring = stat.args(&["-p", &pids]).start();
    for target in targets {
        target.finish().success();
    }
    let report = measuring.finish().report;
    let mut expected = vec![("moody", 200), ("strlen", 200)];
    if cfg!(target_arch = "x86_64") {
        assert!(report.skipped("time").contains("vDSO"), "{report}");
    } else {
        expected.push(("time", 200));
    }
    // The function that cannot be probed is skipped with a reason, and keeps neither its entry
    // probe nor its exit probe.
    assert!(!report.skipped("awkward").is_empty());
    assert_calls(&report, &expected);
}

#[test]
#[ignore = "needs root and libc6-dbg: run cargo xtask test"]
fn a_local_function_of_debians_stripped_libc_is_counted() {
    let program = compile("names/imports.c", &[]);
    let report = stat(&["libc:_int_malloc"]).until_exit(Process::ready(&program, &[]));
    assert_calls(&report, &[("_int_malloc", 100)]);
    let libc = report.function("_int_malloc").text("object");
    let sections = shell(&program.scratch, &format!("readelf -SW {libc}"));
    assert!(!sections.contains(".symtab"), "{sections}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_stripped_file_is_probed_by_the_names_of_its_debug_file_or_by_address() {
    let full = shapes(&[]);
    let scratch = &full.scratch;
    let address = shell(
        scratch,
        "objcopy --only-keep-debug shapes names; strip shapes -o bare
         objcopy --add-gnu-debuglink=names bare linked
         xz -k names; objcopy --add-section .gnu_debugdata=names.xz bare mini
         nm shapes | sed -n 's/^0*\\(.*\\) t local$/0x\\1/p'",
    );
    for file in ["linked", "mini"] {
        let report = stat(&["local"]).launch(scratch.file(file), &["7"]).report;
        assert_calls(&report, &[("local", 7)]);
        assert_eq!(report.function("local").text("object"), scratch.file(file));
    }
    let bare = scratch.file("bare");
    let stat_by_address = stat(&[&format!("{bare}:{}", address.trim())]);
    let report = stat_by_address.launch(&bare, &["7"]).report;
    assert_calls(&report, &[(address.trim(), 7)]);

    let start = u64::from_str_radix(&address.trim()[2..], 16).unwrap();
    let inside = stat(&[&format!("{bare}:{:#x}", start + 1)]).args(&["--", &bare]);
    let refused = inside.spawn().process.finish().exited_with(1);
    refused.said(&format!("it is inside the function at {start:#x}"));

    fs::copy(shapes(&["-O1"]), scratch.file("names")).unwrap();
    let other_build = stat(&["local"]).args(&["--", &scratch.file("linked")]);
    other_build
        .spawn()
        .finish_with(1)
        .output
        .said("another build");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn cpp_overloads_templates_and_operators_have_their_own_rows() {
    let program = compile("names/overloads.cc", &[]);
    let stat = stat(&["shop::add(int)", "shop::Box::get", "shop::Box::operator()"]);
    let expected = [
        ("shop::add(int)", 7),
        ("shop::Box<int>::get()", 7),
        ("shop::Box<int>::get() const", 7),
        ("shop::Box<int>::operator()(int) const", 7),
    ];
    assert_calls(&stat.launch(&program, &["7"]).report, &expected);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn rust_functions_keep_their_labels_in_either_mangling() {
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let program = compile("names/paths.rs", flags);
        let report = stat(&["paths::store::find"]).launch(program, &["7"]).report;
        assert_calls(&report, &[("paths::store::find", 7)]);
    }
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn stripped_go_is_counted_whether_pure_or_linked_with_c_as_a_pie() {
    let with_c = ["-buildmode=pie", "@/names/with_c.go"];
    for flags in [&["CGO_ENABLED=0"][..], &with_c] {
        let program = compile("names/methods.go", &[&["-ldflags=-s -w"], flags].concat());
        let stat = stat(&["main.(*Server).Handle", "main.cold"]);
        let expected = [("main.(*Server).Handle", 7), ("main.cold", 7)];
        assert_calls(&stat.launch(&program, &["7"]).report, &expected);
    }
}
