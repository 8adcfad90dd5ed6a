//! Debian's PostgreSQL, under `pgbench -c 4 -R 300`.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{Request, Server, free_port};
use crate::bench::child::Child;
use crate::servers;
use crate::shell::Run as _;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// How often one of pgbench's transactions calls each function.
const CALLS: [u64; 7] = [7, 7, 5, 5, 3, 1, 1];

/// Writing a page out calls `XLogFlush` too, and no statistic counts that. So all pages stay in
/// memory, and nothing works in the background.
const SETTINGS: [&str; 5] = [
    "shared_buffers=1GB",
    "bgwriter_lru_maxpages=0",
    "checkpoint_timeout=1d",
    "autovacuum=off",
    "logging_collector=on",
];

struct Postgres {
    // This field is dropped before the next, which holds its files.
    process: Option<Child>,
    scratch: TempDir,
    port: u16,
}

pub(super) fn start() -> Result<Box<dyn Server>> {
    let mut postgres = Postgres {
        process: None,
        scratch: TempDir::new()?,
        port: free_port()?,
    };
    let scratch = postgres.scratch.path();
    for package in servers::postgres()? {
        Command::new("cp")
            .arg("-a")
            .arg(package.join("usr"))
            .arg(scratch)
            .run()?;
    }
    chown(scratch, Some(NOBODY), Some(NOBODY))?;
    postgres
        .tool("initdb")
        .args(["--no-sync", "--no-locale", "-Atrust", "-Upostgres", "data"])
        .read()?;
    let mut server = postgres.tool("postgres");
    server.args(["-D", "data", "-h", "127.0.0.1", "-k", ""]);
    server.args(SETTINGS.map(|setting| format!("--{setting}")));
    postgres.process = Some(Child::spawn(&mut server)?);
    sleep(Duration::from_secs(2));
    postgres
        .tool("pgbench")
        .args(["-i", "-q", "-s", "20"])
        .output()?;
    // A cold server takes fewer faults in each run than in the last, so no two runs would compare.
    let warm_up = ["-c4", "-T20"];
    postgres.tool("pgbench").args(warm_up).output()?;
    postgres.tool("psql").args(["-Xc", "checkpoint"]).read()?;
    Ok(Box::new(postgres))
}

impl Postgres {
    fn tool(&self, name: &str) -> Command {
        let scratch = self.scratch.path();
        let mut tool = Command::new(scratch.join("usr/lib/postgresql/15/bin").join(name));
        tool.current_dir(scratch).uid(NOBODY).gid(NOBODY);
        tool.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres")]);
        tool.env("PGPORT", self.port.to_string());
        tool
    }
}

impl Server for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn pid(&self) -> String {
        self.process.as_ref().map(Child::pid).unwrap_or_default()
    }

    fn functions(&self) -> &'static [&'static str] {
        &[
            "PortalRun",
            "pg_parse_query",
            "standard_planner",
            "standard_ExecutorRun",
            "heap_update",
            "heap_insert",
            "XLogFlush",
        ]
    }

    fn load(&self, seconds: usize) -> Result<Vec<Request>> {
        let mut pgbench = self.tool("pgbench");
        pgbench.args(["-c4", "-R300", "--log", &format!("-T{seconds}")]);
        pgbench.output()?;
        let mut logs = fs::read_dir(self.scratch.path())?
            .flatten()
            .map(|it| it.path());
        let log = logs.find(|path| path.to_string_lossy().contains("pgbench_log"));
        let log = log.context("pgbench wrote no log")?;
        let request = |line: &str| {
            // The fifth and sixth fields are the seconds and microseconds of its end.
            let mut fields = line.split(' ').skip(4).flat_map(str::parse::<f64>);
            let unix_seconds = fields.next()? + fields.next()? / 1e6;
            Some(Request {
                unix_seconds,
                calls: &CALLS,
            })
        };
        let requests: Vec<_> = fs::read_to_string(&log)?
            .lines()
            .filter_map(request)
            .collect();
        fs::remove_file(log)?;
        let query = "select count(*) from pgbench_history";
        let inserted: usize = self
            .tool("psql")
            .args(["-XAtc", query])
            .read()?
            .trim()
            .parse()?;
        ensure!(
            inserted == requests.len(),
            "{inserted} rows for {} transactions",
            requests.len()
        );
        Ok(requests)
    }
}

impl Drop for Postgres {
    /// Shuts the server down, so that it frees its shared memory.
    fn drop(&mut self) {
        let _ = self.process.take().map(Child::interrupt);
    }
}
