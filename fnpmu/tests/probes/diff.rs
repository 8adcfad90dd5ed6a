//! `diff` on real measurements. `tests/formats.rs` has what needs no probes.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::rig::{Scratch, compile, fnpmu, run};

/// The script for `git bisect run` that docs/diff.md recommends.
const CHECK: &str = r#"
gcc -O2 -D_GNU_SOURCE -I "$PROGRAMS" -o ../costs costs.c || exit 125
"$FNPMU" stat -f touch -e page-faults --repeat 2 --json -o ../new.json -- ../costs 200 || exit 125
[ -e ../good.json ] || cp ../new.json ../good.json
"$FNPMU" diff ../good.json ../new.json --fail-above 5%
"#;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

fn in_repository(folder: &Path, program: &str, args: &[&str]) -> String {
    let mut command = Command::new(program);
    command.current_dir(folder).args(args).envs([
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_AUTHOR_NAME", "test"),
        ("GIT_AUTHOR_EMAIL", "test@example.com"),
        ("GIT_COMMITTER_NAME", "test"),
        ("GIT_COMMITTER_EMAIL", "test@example.com"),
        ("PROGRAMS", PROGRAMS),
    ]);
    let binary = fs::canonicalize(fnpmu(&[]).get_program()).unwrap();
    run(command.env("FNPMU", binary)).success().stdout
}

#[test]
#[ignore = "needs root and git: run cargo xtask test"]
fn git_bisect_finds_the_commit_that_adds_a_tenth_of_the_page_faults() {
    let scratch = Scratch::new();
    let folder = scratch.path().join("repository");
    fs::create_dir(&folder).unwrap();
    let git = |args: &[&str]| in_repository(&folder, "git", args);
    git(&["init", "--quiet"]);
    // One commit stays under the limit, and one does not compile.
    let history = ["50", "50", "51", "", "50", "55", "55", "55"];
    for (number, pages) in history.iter().enumerate() {
        let source = format!("// {number}\n#define PAGES {pages}\n#include \"diff/costs.c\"\n");
        fs::write(folder.join("costs.c"), source).unwrap();
        git(&["add", "costs.c"]);
        git(&["commit", "--quiet", "-m", &format!("commit {number}")]);
    }
    git(&["branch", "bad"]);
    git(&["checkout", "--quiet", "bad~7"]);
    in_repository(&folder, "sh", &["-c", CHECK]);
    git(&["bisect", "start", "bad", "bad~7"]);
    let log = git(&["bisect", "run", "sh", "-c", CHECK]);
    assert!(log.contains("is the first bad commit"), "{log}");
    let found = git(&["log", "-1", "--format=%s", "refs/bisect/bad"]);
    assert_eq!(found.trim(), "commit 5", "{log}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_change_that_lies_only_in_syscalls_is_caught() {
    let program = compile("diff/costs.c", &[]);
    let [old, new] = ["100", "400"].map(|syscalls| {
        let report = program.scratch.file(syscalls);
        let mut stat = fnpmu(&[
            "stat",
            "-f",
            "ask_kernel",
            "-e",
            "cpu-clock",
            "--repeat",
            "3",
        ]);
        stat.args([
            "--json",
            "-o",
            &report,
            "--",
            program.text(),
            "500",
            "0",
            syscalls,
        ]);
        run(&mut stat).success();
        report
    });
    let verdict = run(&mut fnpmu(&["diff", &old, &new, "--fail-above", "5%"])).exited_with(1);
    assert!(verdict.stdout.contains("ask_kernel"), "{}", verdict.stdout);
}
