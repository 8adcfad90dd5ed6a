//! Reports name threads and programs as their users know them.

use std::fs;
use std::process::Command;

use crate::names::{shell, stat};
use crate::rig::{Process, Program, Report, compile, fnpmu, run};

#[track_caller]
fn assert_present_names(report: &Report) {
    let threads = report.function("work").threads().into_iter();
    let mut found = Vec::from_iter(threads.map(|it| (it.calls(), it.text("name"))));
    found.sort_unstable();
    assert_eq!(found, [(1, "ended"), (2, "named-by-main"), (3, "leader")]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_thread_has_its_present_name_or_else_its_last() {
    let program = compile("names/renames.c", &[]);
    let per_thread = || stat(&["work"]).args(&["--per-thread"]);
    assert_present_names(&per_thread().launch(&program, &[]).report);

    let mut target = Process::ready(&program, &[]);
    let measuring = per_thread().attach(&target);
    for stage in ["worked", "renamed"] {
        target.go();
        target.stdout_line(stage);
    }
    assert_present_names(&measuring.interrupt());
}

/// Longer than the 15 bytes that the kernel keeps of a process's name.
const LINK: &str = "shop-front-server";

/// Builds the program `steady`, and returns it with the path of a link to it in another folder.
fn linked_program() -> (Program, String) {
    let program = compile("ops/steady.c", &["@/names/namesake.c"]);
    let script = format!("mkdir bin; ln -s ../steady bin/{LINK}");
    shell(&program.scratch, &script);
    let link = program.scratch.file(&format!("bin/{LINK}"));
    (program, link)
}

#[track_caller]
fn printed(args: &[&str]) -> String {
    run(&mut fnpmu(args)).success().stdout
}

/// Whether a table has a row with all of these words.
fn has_row(table: &str, words: [&str; 2]) -> bool {
    let has = |row: &str, word| row.split_whitespace().any(|it| it == word);
    table
        .lines()
        .any(|row| words.iter().all(|word| has(row, *word)))
}

#[test]
fn a_file_is_listed_and_checked_by_the_name_that_it_was_given() {
    let (program, link) = linked_program();
    let pattern = format!("{LINK}:handle_request");
    let table = printed(&["list", &link, "-f", &pattern]);
    assert!(has_row(&table, ["handle_request", LINK]), "{table}");

    let config = program.scratch.file("config.yml");
    let target = format!("{{name: shop, exe: {link}, functions: ['{pattern}']}}");
    fs::write(
        &config,
        format!("events: [page-faults]\ntargets: [{target}]"),
    )
    .unwrap();
    let checked = printed(&["serve", "--config.check", "--config.file", &config]);
    assert!(checked.contains("1 function"), "{checked}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn tables_name_a_program_as_it_was_started_and_labels_keep_its_file() {
    let (program, link) = linked_program();
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec bin/{LINK}")]);
    let mut server = Process::spawn(command.current_dir(program.scratch.path()));
    server.stdout_line("ready");
    let (pid, pattern) = (server.pid().to_string(), format!("{LINK}:handle_request"));

    let table = printed(&["list", "-p", &pid, "-f", &pattern]);
    assert!(has_row(&table, ["handle_request", LINK]), "{table}");
    let table = printed(&[
        "hunt",
        "-p",
        &pid,
        "-e",
        "page-faults",
        "--duration",
        "400ms",
    ]);
    assert!(has_row(&table, ["handle_request", LINK]), "{table}");

    for selector in [["-p", &pid], ["--exe", &link]] {
        let brief = stat(&[&pattern])
            .args(&selector)
            .args(&["--duration", "50ms"]);
        let report = brief.spawn().finish().report;
        let row = report.function("handle_request");
        assert_eq!(
            (row.text("object"), row.text("started_as")),
            (program.text(), LINK)
        );
    }

    // A table gives the object only of functions that share a name, as `poll` does here.
    let file = program.scratch.file("recording");
    let mut record = fnpmu(&["record", "-o", &file, "-p", &pid, "--duration", "100ms"]);
    run(record.args(["-e", "page-faults", "-f", &pattern, "-f", "poll"])).success();
    for view in [&["report", &file][..], &["top", "--replay", &file]] {
        let table = printed(view);
        assert!(table.contains(&format!("poll [{LINK}]")), "{table}");
    }
    let page = printed(&["report", &file, "--html"]);
    assert!(page.contains(&format!(">{LINK}</span>")), "{page}");
    let csv = printed(&["report", &file, "--csv"]);
    assert!(csv.contains(program.text()) && !csv.contains(LINK), "{csv}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_script_does_not_lend_its_name_to_its_interpreter() {
    let program = compile("ops/steady.c", &[]);
    let script = format!("echo '#!{}' > script; chmod +x script", program.text());
    shell(&program.scratch, &script);
    let server = Process::ready(program.scratch.file("script"), &[]);
    let table = printed(&[
        "list",
        "-p",
        &server.pid().to_string(),
        "-f",
        "handle_request",
    ]);
    assert!(has_row(&table, ["handle_request", "steady"]), "{table}");
}
