//! Runs the commands of `docs/guide.md`. With `FNPMU_WRITE_GUIDE=1`, it renews their outputs there.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use crate::httpd::{site, start_load_stop};
use crate::memcached::Memcached;
use crate::rig::{Process, fnpmu, free_port, run};

const GUIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/guide.md");
const MARK: &str = "--- next command ---\n";

/// A stretch of the guide: prose, or the output of one command.
#[derive(Default)]
struct Piece<'a> {
    command: Option<&'a str>,
    text: String,
}

fn pieces(guide: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut in_console) = (vec![Piece::default()], false);
    for line in guide.split_inclusive('\n') {
        if let Some(command) = line.strip_prefix("$ ").filter(|_| in_console) {
            pieces.push(Piece {
                command: Some(command),
                text: String::new(),
            });
            continue;
        }
        if line.starts_with("```") {
            in_console = line.starts_with("```console");
            pieces.push(Piece::default());
        }
        pieces.last_mut().unwrap().text.push_str(line);
    }
    pieces
}

/// Runs the commands in one shell, which stops at the first that fails, and returns what each
/// printed.
fn outputs(commands: &[&str], misses: &str, raw: &str) -> Vec<String> {
    let port = free_port();
    let folder = site(port);
    fs::write(folder.file("start-load-stop.sh"), start_load_stop(port)).unwrap();
    folder.compile_as("shop-next", "guide/shop.c", &["-g", "-DRECORD_PAGES=3"]);
    let shop = Process::spawn(&mut Command::new(folder.compile("guide/shop.c", &["-g"])));
    let binary = fs::canonicalize(fnpmu(&[]).get_program()).unwrap();
    symlink(binary, folder.file("fnpmu")).unwrap();
    let script: String = commands
        .iter()
        .map(|command| format!("printf %s '{MARK}'\n{command}"))
        .collect();
    let (server, is_over) = (Memcached::start(), AtomicBool::new(false));
    let mut shell = Command::new("bash");
    let script = format!("trap 'kill $(jobs -p) 2>&- || true' EXIT\n{script}");
    shell
        .args(["-ec", &script])
        .current_dir(folder.path())
        .envs([
            ("PATH", &*format!(".:{}", env::var("PATH").unwrap())),
            ("MISSES", misses),
            ("RAW", raw),
            ("MEMCACHED", &server.process.pid().to_string()),
            ("SHOP", &shop.pid().to_string()),
            ("no_proxy", "localhost"),
        ]);
    let finished = thread::scope(|scope| {
        for mut client in [(); 4].map(|()| server.connect()) {
            let is_over = &is_over;
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    client.ask("get key", "END");
                    thread::sleep(Duration::from_millis(10));
                }
            });
        }
        let finished = scope.spawn(|| run(&mut shell)).join();
        is_over.store(true, Ordering::Relaxed);
        finished.unwrap()
    });
    let stdout = finished.success().stdout;
    stdout.split(MARK).skip(1).map(str::to_owned).collect()
}

/// Returns the first cell of each row of a table, unless it starts with a thread's number or a
/// parenthesis. Which `memset` runs depends on the CPU.
fn row_names(output: &str) -> impl Iterator<Item = &str> {
    let names = output
        .lines()
        .filter_map(|line| Some(line.trim_start().split_once("  ")?.0));
    names
        .filter(|name| !name.starts_with(|first: char| first.is_ascii_digit() || first == '('))
        .map(|name| {
            if name.starts_with("__memset_") {
                "__memset_"
            } else {
                name
            }
        })
}

fn check(misses: &str, raw: &str, is_as_printed: bool) {
    let guide = fs::read_to_string(GUIDE).unwrap();
    let pieces = pieces(&guide);
    let commands: Vec<_> = pieces.iter().filter_map(|piece| piece.command).collect();
    let mut outputs = outputs(&commands, misses, raw).into_iter();
    assert_eq!(outputs.len(), commands.len());
    let mut renewed = String::new();
    for Piece {
        command,
        text: printed,
    } in pieces.iter().filter(|_| is_as_printed)
    {
        let Some(command) = command else {
            renewed += printed;
            continue;
        };
        let output = outputs.next().unwrap();
        renewed += &format!("$ {command}{output}");
        if env::var_os("FNPMU_WRITE_GUIDE").is_none() {
            assert_eq!(printed.is_empty(), output.is_empty(), "{command}{output}");
            let missing = row_names(printed).find(|name| !output.contains(name));
            assert_eq!(missing, None, "{command}{output}");
        }
    }
    if is_as_printed && env::var_os("FNPMU_WRITE_GUIDE").is_some() {
        fs::write(GUIDE, renewed).unwrap();
    }
}

#[test]
#[ignore = "needs root, memcached and httpd: run cargo xtask test"]
fn its_commands_print_the_rows_that_it_shows() {
    check("page-faults", "page-faults,context-switches", true);
}

/// Every PMU counts these events, which is not so for cache events or raw codes.
#[test]
#[ignore = "needs root, memcached, httpd and real-pmu: run cargo xtask test"]
fn its_commands_work_with_hardware_events() {
    check("instructions", "instructions:u,cycles:u", false);
}
