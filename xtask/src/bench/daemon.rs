//! What the daemon itself costs: CPU time, memory and the time of a scrape.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, as_root, emptied, target_dir};

const DRAIN: Duration = Duration::from_secs(5);
const DRAINS: u32 = 4;
const CASES: [Case; 3] = [
    Case {
        functions: 1000,
        threads: 100,
        each: 100,
    },
    Case {
        functions: 1000,
        threads: 1000,
        each: 100,
    },
    Case {
        functions: 10_000,
        threads: 100,
        each: 1000,
    },
];

struct Case {
    functions: usize,
    threads: usize,
    /// How many of the functions each thread calls.
    each: usize,
}

/// The daemon's memory, in MiB.
pub struct Memory {
    /// The most that has been resident.
    pub resident: f64,
    /// What the kernel holds in the daemon's BPF maps.
    pub maps: f64,
}

/// Each thread calls its functions every other second, until a line comes in. Then all sleep.
const WORKLOAD: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static volatile int idle;
static void *work(void *thread) {
    for (usleep((long)thread * 2000000 / THREADS); !idle; sleep(2))
        for (long call = 0; call < EACH; call++)
            functions[((long)thread * EACH + call) % FUNCTIONS](0);
    pause();
    return 0;
}
int main(void) {
    for (long thread = 0; thread < THREADS; thread++) {
        pthread_t id;
        if (pthread_create(&id, 0, work, (void *)thread)) return 1;
    }
    while (getchar() != EOF) idle = 1;
}
"#;

/// Measures each case, which takes about four minutes in all.
pub fn run(fnpmu: &Path) -> Result<()> {
    println!("The daemon, with 4 events, drained and scraped every {DRAIN:?}:\n");
    println!(
        "| Functions | Threads | Pairs | Series | CPU | Memory, of which maps | Scrape | Idle CPU | 30 stalled clients |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    CASES.into_iter().try_for_each(|case| measure(fnpmu, case))
}

fn measure(fnpmu: &Path, case: Case) -> Result<()> {
    let Case {
        functions,
        threads,
        each,
    } = case;
    let folder = emptied(target_dir().join("bench-daemon"))?;
    let defines = format!("#define THREADS {threads}\n#define EACH {each}\n");
    let jobs = build_jobs(&folder, functions, &(defines + WORKLOAD))?;
    // The workload ends when its standard input is closed, which dropping it does.
    let mut workload = Command::new(jobs).stdin(Stdio::piped()).spawn()?;

    let config = folder.join("fnpmu.yml");
    let text = format!(
        "events: [page-faults, context-switches, cpu-migrations, major-faults]\n\
         max_overhead: off\nmax_series: 1000000\n\
         targets: [{{name: jobs, pid: {}, functions: 'jobs:job_*'}}]\n",
        workload.id()
    );
    fs::write(&config, text)?;
    let daemon = Daemon::start(fnpmu, &config)?;

    let (mut scrapes, mut series) = (Vec::new(), 0);
    let busy = daemon.cpu_share(|| {
        let start = Instant::now();
        let page = daemon.scrape()?;
        scrapes.push(start.elapsed());
        series = page
            .lines()
            .filter(|line| line.starts_with("fnpmu_"))
            .count();
        let called = page.matches("\nfnpmu_probed_calls_total{").count();
        ensure!(called == functions, "only {called} functions were measured");
        Ok(())
    })?;
    scrapes.sort();
    let Memory { resident, maps } = daemon.memory()?;
    let stalled = daemon.stall(30)?;
    let growth = daemon.memory()?.resident - resident;
    drop(stalled);
    writeln!(workload.stdin.as_mut().context("no pipe")?)?;
    // The daemon goes on reading the BPF maps' rows until two drains in a row have found no change.
    sleep(3 * DRAIN);
    let idle = daemon.cpu_share(|| Ok(()))?;
    drop(daemon);
    workload.wait()?;

    println!(
        "| {functions} | {threads} | {} | {series} | {:.2}% | {:.0} MiB, {maps:.0} | {:.0} ms | {:.3}% | {growth:+.0} MiB |",
        threads * each,
        busy * 100.0,
        resident + maps,
        scrapes[scrapes.len() / 2].as_secs_f64() * 1e3,
        idle * 100.0,
    );
    Ok(())
}

/// Compiles `main` with the array `functions`, which holds `job_0`, `job_1` and so on.
pub fn build_jobs(folder: &Path, functions: usize, main: &str) -> Result<PathBuf> {
    let mut source = format!("#define FUNCTIONS {functions}\n");
    for index in 0..functions {
        writeln!(source, "int job_{index}(int x) {{ return x + {index}; }}")?;
    }
    let names: String = (0..functions)
        .map(|index| format!("job_{index},"))
        .collect();
    writeln!(source, "int (*functions[])(int) = {{{names}}};\n{main}")?;
    fs::write(folder.join("jobs.c"), source)?;
    Command::new("cc")
        .args(["-g", "-pthread", "-o", "jobs", "jobs.c"])
        .current_dir(folder)
        .run()?;
    Ok(folder.join("jobs"))
}

pub struct Daemon {
    /// The process that was started. It may be sudo, so `pid` has the PID of fnpmu itself.
    child: Child,
    pid: String,
    port: u16,
}

impl Daemon {
    pub fn start(fnpmu: &Path, config: &Path) -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let mut command = as_root("sh");
        command
            .args(["-c", "echo $$; exec \"$@\" 2>&1", "sh"])
            .arg(fnpmu);
        command
            .args(["serve", &format!("--interval={DRAIN:?}"), "--config.file"])
            .arg(config);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let pid = lines.next().context("fnpmu did not start")??;
        let daemon = Self { child, pid, port };
        for line in lines {
            match line? {
                line if line.contains("serving") => return Ok(daemon),
                line => eprintln!("{line}"),
            }
        }
        anyhow::bail!("fnpmu has ended")
    }

    pub fn reload(&self) -> Result<()> {
        as_root("sh")
            .args(["-c", "kill -HUP \"$0\"", &self.pid])
            .run()
    }

    pub fn scrape(&self) -> Result<String> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        server
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        let mut page = String::new();
        server.read_to_string(&mut page)?;
        Ok(page)
    }

    /// Connects clients, over two drains, that ask for a snapshot and never read it.
    fn stall(&self, clients: u32) -> Result<Vec<TcpStream>> {
        let stall = |_| {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
            server.write_all(b"GET /api/v1/snapshot HTTP/1.0\r\n\r\n")?;
            sleep(2 * DRAIN / clients);
            Ok(server)
        };
        (0..clients).map(stall).collect()
    }

    /// Returns the daemon's share of one CPU after a warm-up. `each` runs halfway between two
    /// drains.
    pub fn cpu_share(&self, mut each: impl FnMut() -> Result<()>) -> Result<f64> {
        sleep(DRAIN * 5 / 2);
        let (before, start) = (self.cpu_ns()?, Instant::now());
        for drain in 1..=DRAINS {
            each()?;
            sleep((DRAIN * drain).saturating_sub(start.elapsed()));
        }
        let since = |(thread, ns): (String, u64)| ns - before.get(&thread).unwrap_or(&0);
        let spent: u64 = self.cpu_ns()?.into_iter().map(since).sum();
        Ok(spent as f64 / start.elapsed().as_nanos() as f64)
    }

    /// Returns each thread's CPU time. The figure for the whole process comes in steps of 10 ms,
    /// which is too coarse.
    fn cpu_ns(&self) -> Result<HashMap<String, u64>> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten();
        let read = threads.filter_map(|thread| {
            let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((
                thread.file_name().into_string().ok()?,
                text.split(' ').next()?.parse().ok()?,
            ))
        });
        Ok(read.collect())
    }

    pub fn memory(&self) -> Result<Memory> {
        memory_of(&self.pid.to_string())
    }
}

pub fn memory_of(pid: &str) -> Result<Memory> {
    let field = |text: &str, name: &str| -> Option<u64> {
        let (_, rest) = text.split_once(name)?;
        rest.split_whitespace().next()?.parse().ok()
    };
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let resident = field(&status, "VmHWM:").context("the daemon has ended")?;
    let script = format!("cat /proc/{pid}/fdinfo/* || true");
    let infos = as_root("sh").args(["-c", &script]).read()?;
    let maps: HashMap<_, _> = infos
        .split("pos:")
        .filter(|info| info.contains("map_type:"))
        .filter_map(|info| Some((field(info, "map_id:")?, field(info, "memlock:")?)))
        .collect();
    Ok(Memory {
        resident: resident as f64 / 1024.0,
        maps: maps.values().sum::<u64>() as f64 / 1024.0 / 1024.0,
    })
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = as_root("sh").args(["-c", "kill \"$0\"", &self.pid]).run();
            let _ = self.child.wait();
        }
    }
}
