//! Code that is not where a function's symbol is, or is not its alone: coroutines, OpenMP bodies and
//! folded functions.

use crate::copies::{assert_counts, stat};
use crate::rig::{Process, Row, compile, fnpmu, run};

#[track_caller]
fn assert_runs(row: Row, kind: &str, [runs, calls, faults]: [u64; 3]) {
    assert_counts(row, calls, faults);
    assert_eq!(row.json["code"]["calls_are"], kind, "{row}");
    assert_eq!(row.number("runs"), runs, "{row}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_name_of_an_async_fn_selects_its_polls() {
    let names = ["futures::spawned", "futures::boxed", "futures::inlined"];
    for (flags, names) in [
        (&["-g"][..], &names[..]),
        (&["-g", "-Csymbol-mangling-version=v0"], &names),
        (&["-g", "-Copt-level=0"], &names[..1]),
        (&[], &names[..2]),
    ] {
        let program = compile("names/futures.rs", flags);
        let report = stat(names)
            .args(&["-f", "futures::serve"])
            .launch(&program, &[])
            .report;
        for name in names {
            assert_runs(report.function(name), "polls", [200, 600, 2200]);
        }
        let serve = report.function("futures::serve");
        assert!(
            serve.calls() == 1 && serve.json["code"].is_null(),
            "{serve}"
        );
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_table_gives_the_cost_of_a_whole_run() {
    let program = compile("names/futures.rs", &["-g"]);
    let mut stat = fnpmu(&["stat", "-e", "page-faults", "-f", "futures::inlined", "--"]);
    let said = run(stat.arg(&program)).success();
    assert!(
        said.stdout.contains("futures::inlined (polls, 1 inlined"),
        "{said}"
    );
    let line = said.stdout.lines().find(|line| line.contains("per run"));
    let cells = Vec::from_iter(line.unwrap_or_default().split_whitespace());
    assert!(matches!(cells[..], [_, _, "200", .., "11.0"]), "{said}");
}

#[test]
#[ignore = "needs root, g++ and clang: run cargo xtask test"]
fn the_name_of_a_cpp_coroutine_selects_its_resumptions() {
    for compiler in [
        &[][..],
        &["-g"],
        &["CC=clang++-22"],
        &["-g", "CC=clang++-22"],
    ] {
        let program = compile("names/coroutine.cc", &[&["-std=c++20"], compiler].concat());
        let report = stat(&["handle"]).launch(&program, &[]).report;
        assert_runs(
            report.function("handle(char*)"),
            "resumptions",
            [100, 300, 400],
        );
    }
}

#[test]
#[ignore = "needs root, clang and debian-clang: run cargo xtask test"]
fn the_name_of_an_openmp_function_selects_its_bodies() {
    let clang = |compiler| vec![compiler, "-Xclang", "-fopenmp", "-l:libomp.so.5"];
    for flags in [vec!["-fopenmp"], clang("CC=clang-22"), clang("CC=clang")] {
        let program = compile("names/parallel.c", &flags);
        let passive = stat(&["parallel:fill"]).env("OMP_WAIT_POLICY", "passive");
        let report = passive.launch(&program, &[]).report;
        assert_eq!(report.function("fill").calls(), 20, "{report}");
        let mut bodies = report.functions();
        bodies.retain(|row| row.json["code"]["part_of"] == "fill");
        assert_eq!(bodies.len(), 1, "{report}");
        assert_counts(bodies[0], 4 * 20, 400 * 20);
    }
}

#[test]
#[ignore = "needs root and clang: run cargo xtask test"]
fn a_row_names_the_functions_that_share_its_code() {
    let by_linker = [
        "-DLINKAGE=",
        "CC=clang-22",
        "-ffunction-sections",
        "-fuse-ld=lld",
        "-Wl,--icf=all",
    ];
    for flags in [&["-DLINKAGE=static"][..], &by_linker] {
        let program = compile("names/folded.c", flags);
        let report = stat(&["on_write"]).launch(&program, &[]).report;
        let row = report.function("on_write");
        assert_eq!(row.calls(), 107, "{row}");
        assert_eq!(row.json["code"]["shared_with"][0], "on_read", "{row}");
        for (format, text) in [(&[][..], "on_write (= on_read)"), (&["--csv"], ",on_read,")] {
            let mut stat = fnpmu(&["stat", "-e", "page-faults", "-f", "on_write"]);
            let said = Process::spawn(stat.args(format).arg("--").arg(&program))
                .finish()
                .success();
            assert!(said.to_string().contains(text), "{said}");
        }
    }
}
