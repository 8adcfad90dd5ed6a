//! Debian's PostgreSQL under pgbench, against `pg_stat_statements`.

use std::collections::BTreeMap;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{by, groups};
use crate::rig::{Process, Scratch, free_port, provided, run, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const STATEMENT: &str = "str(pg_parse_query.arg0,24)";

struct Postgres {
    scratch: Scratch,
    port: u16,
}

impl Postgres {
    fn tool(&self, name: &str, args: &[&str]) -> Command {
        let folder = self.scratch.path();
        let mut tool = Command::new(folder.join("usr/lib/postgresql/15/bin").join(name));
        tool.current_dir(folder).uid(NOBODY).gid(NOBODY).args(args);
        tool.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres")]);
        tool.env("PGPORT", self.port.to_string());
        tool
    }

    fn ask(&self, query: &str) -> String {
        run(&mut self.tool("psql", &["-XAtc", query]))
            .success()
            .stdout
    }

    fn start() -> (Self, Process) {
        let postgres = Self {
            scratch: Scratch::new(),
            port: free_port(),
        };
        for package in ["FNPMU_TEST_POSTGRES", "FNPMU_TEST_POSTGRES_CLIENT"] {
            run(Command::new("cp")
                .arg("-a")
                .arg(provided(package).join("usr"))
                .arg(postgres.scratch.path()))
            .success();
        }
        chown(postgres.scratch.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        run(&mut postgres.tool(
            "initdb",
            &["--no-sync", "--no-locale", "-Atrust", "-Upostgres", "data"],
        ))
        .success();
        let settings = [
            "--shared_preload_libraries=pg_stat_statements",
            "--autovacuum=off",
            "--fsync=off",
        ];
        let server = Process::spawn(
            postgres
                .tool("postgres", &["-D", "data", "-h", "127.0.0.1", "-k", ""])
                .args(settings),
        );
        wait_until("PostgreSQL", || {
            run(&mut postgres.tool("pg_isready", &[]))
                .status
                .success()
                .then_some(())
        });
        run(&mut postgres.tool("pgbench", &["-i", "-q"])).success();
        postgres.ask("create extension pg_stat_statements");
        (postgres, server)
    }
}

#[test]
#[ignore = "needs root and postgres: run cargo xtask test"]
fn a_statement_that_waits_for_a_row_is_shown_with_its_text_and_its_wait() {
    let (postgres, server) = Postgres::start();
    let flags = [
        "--off-cpu",
        "--show",
        "str(pg_parse_query.arg0)",
        "-p",
        &server.pid().to_string(),
    ];
    let session = || {
        let mut psql = Process::spawn(&mut postgres.tool("psql", &["-XAt"]));
        psql.send("select 'connected';");
        psql.stdout_line("connected");
        psql
    };
    let (mut holder, mut waiter) = (session(), session());
    let measuring = by(&["PortalRun"], &[]).args(&flags).start();
    let update = "update pgbench_branches set bbalance = 1;";
    holder.send(&format!("begin; {update}"));
    holder.stdout_line("UPDATE");
    waiter.send(update);
    wait_until("the lock to be waited for", || {
        let long = "not granted and waitstart < now() - interval '300 ms'";
        (postgres.ask(&format!("select count(*) from pg_locks where {long}")) == "1\n")
            .then_some(())
    });
    holder.send("commit;");
    waiter.stdout_line("UPDATE");
    let report = measuring.interrupt();
    let call = &report.function("PortalRun").json["slowest"][0];
    assert_eq!(call["keys"]["str(pg_parse_query.arg0)"], update, "{call}");
    let wait = &call["longest_wait"];
    assert!(
        wait["syscall"]
            .as_str()
            .is_some_and(|it| it.starts_with("epoll_")),
        "{call}"
    );
    assert!(
        super::text(&wait["stack"]).contains(";XactLockTableWait;"),
        "{call}"
    );
    drop((holder, waiter));
    server.interrupt().success();
}

#[test]
#[ignore = "needs root and postgres: run cargo xtask test"]
fn statements_agree_with_the_servers_statistics_and_stacks_reach_main() {
    let (postgres, server) = Postgres::start();
    let program = postgres
        .tool("postgres", &[])
        .get_program()
        .to_str()
        .unwrap()
        .to_owned();
    let under_load = |function, key, transactions| {
        let measuring = by(&[function], &[key]).args(&["--exe", &program]).start();
        run(&mut postgres.tool("pgbench", &["-n", "-c4", transactions])).success();
        measuring.interrupt()
    };

    postgres.ask("select pg_stat_statements_reset()");
    let report = under_load("PortalRun", STATEMENT, "-t100");
    let mut ours = BTreeMap::from_iter(
        groups(report.function("PortalRun"))
            .into_iter()
            .map(|(text, it)| (text, it.calls())),
    );
    let counted = postgres
        .ask("select left(query, 24), calls from pg_stat_statements where query !~ 'reset'");
    for (text, calls) in counted.lines().filter_map(|line| line.rsplit_once('|')) {
        // The server leaves out the final semicolon.
        let found = ours
            .extract_if(.., |it, _| it.starts_with(text))
            .map(|(_, calls)| calls);
        assert_eq!(found.sum::<u64>().to_string(), calls, "{text}: {report}");
    }
    assert!(
        ours.is_empty() && counted.lines().count() >= 7,
        "{ours:?}\n{counted}"
    );

    let report = under_load("palloc", "stack", "-t10");
    let stacks = groups(report.function("palloc"));
    let whole = stacks
        .iter()
        .filter(|(stack, _)| stack.contains(";main;PostmasterMain;"));
    let (whole, all) = (
        whole.map(|(_, it)| it.calls()).sum::<u64>(),
        report.function("palloc").calls(),
    );
    assert!(all > 10_000 && whole * 100 >= all * 99, "{whole} of {all}");

    // Workers that are busy before the first probe have whole stacks from their first call.
    let mut load = Process::spawn(&mut postgres.tool("pgbench", &["-n", "-c8", "-T60", "-P1"]));
    load.stderr_line("progress");
    let flags = ["-p", &server.pid().to_string(), "--duration", "0.2s"];
    let report = by(&["pg_parse_query"], &["stack"])
        .args(&flags)
        .spawn()
        .finish()
        .report;
    let stacks = groups(report.function("pg_parse_query"));
    assert!(
        stacks.keys().all(|it| it.starts_with("_start;")),
        "{:?}",
        stacks.keys()
    );
    drop(load);
    server.interrupt().success();
}
