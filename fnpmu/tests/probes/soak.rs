//! A daemon under process churn, reloads, concurrent scrapes and stalled clients.
//! `cargo xtask soak` runs the same test for much longer.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::config_rig::{Daemon, Metrics, stop, worker};
use crate::rig::{Process, Scratch, run};

/// The short form ends after these.
const FEWEST_CYCLES: usize = 6;
const STALLED_CLIENTS: usize = 4;
/// For clients and files. The BPF programs that a reload retires hold about 60 until they are gone.
const SPARE_DESCRIPTORS: f64 = 30.0;
/// Long enough for a function that is left out to lose its number.
const ERA: Duration = Duration::from_secs(240);

/// glibc's allocator keeps freed memory, in an arena for each thread and up to a threshold that it
/// raises as it goes. That looks like a leak for the first minutes, so the short form turns it off.
const EAGER_ALLOCATOR: (&str, &str) = (
    "GLIBC_TUNABLES",
    "glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=32768:glibc.malloc.trim_threshold=32768",
);

/// What the daemon holds at the same point of each cycle.
#[derive(Clone, Copy, Debug)]
struct Sample {
    memory_mib: f64,
    descriptors: f64,
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nothing_leaks_falls_or_is_lost() {
    let length = env::var("FNPMU_SOAK_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let length = Duration::from_secs(length);
    // A long run paces itself, so as to leave the machine to others.
    let pause = (length / 600).clamp(Duration::from_millis(20), Duration::from_secs(2));

    let scratch = Scratch::new();
    let [(steady, _), (brief, brief_name), (visitor, visitor_name)] =
        ['s', 'b', 'v'].map(|letter| worker(&scratch, letter));
    let mut steady = Process::ready(&steady, &["1"]);
    let pid = steady.pid();
    let config = |events: &str, functions: &str| {
        format!(
            "max_overhead: off\nmax_host_overhead: off\nevents: [{events}]\ntargets:
- {{name: steady, pid: {pid}, functions: [held, first, {functions}]}}
- {{name: brief, exe: {brief_name}, functions: [first, {functions}], split_by: thread_name}}
- {{name: visitor, comm: {visitor_name}, functions: [first, held], max_overhead: 1%}}\n"
        )
    };
    let (variables, most_growth_mib) = match length.is_zero() {
        true => (&[EAGER_ALLOCATOR][..], 1.0),
        false => (&[][..], 4.0),
    };
    let first = config("page-faults", "second");
    let mut daemon = Daemon::start_with(&scratch, &first, "250ms", variables);
    let (port, start) = (daemon.port, Instant::now());
    let most_descriptors = daemon.metrics().0["process_open_fds"] + SPARE_DESCRIPTORS;
    steady.go();

    let (mut samples, mut brief_rounds, mut processes) = (Vec::<Sample>::new(), 0.0, 0);
    let scrapes = thread::scope(|scope| {
        // Dropping its sender stops a scraper, after a failure too.
        let scrapers = [(); 2].map(|()| {
            let (alive, ended) = channel();
            (
                alive,
                scope.spawn(move || scrape_until(&ended, port, pause / 2)),
            )
        });
        let mut stalled = VecDeque::new();
        while samples.len() < FEWEST_CYCLES || start.elapsed() < length {
            let seldom =
                ["fourth", "second"][(start.elapsed().as_secs() / ERA.as_secs() % 2) as usize];
            let extra = format!("- {{name: extra, pid: {pid}, functions: third}}");
            let steps = [
                Ok(config("page-faults", "third") + &extra),
                Err(config("page-faults", "*broken")),
                Ok(config("context-switches, page-faults", seldom)),
                Ok(config("page-faults", "second")),
            ];
            for step in steps {
                stalled.push_back(stall(port, stalled.len() % 2 == processes / 4 % 2));
                stalled.drain(..stalled.len().saturating_sub(STALLED_CLIENTS));
                let mut guest = Process::ready(&visitor, &["2"]);
                guest.go();
                match step {
                    Ok(good) => daemon.reload(&good),
                    Err(bad) => drop(daemon.refuses(&bad)),
                }
                for _ in 0..3 {
                    let printed = run(Command::new(&brief).args(["3", "20"])).success().stdout;
                    brief_rounds += printed.trim()["rounds ".len()..].parse::<f64>().unwrap();
                }
                guest.finish().success();
                processes += 4;
                thread::sleep(pause);
            }
            let metrics = daemon.until("the visitor's end, and descriptors to close", |it| {
                it.sum("target_processes", "target=visitor") == Some(0.0)
                    && it.0["process_open_fds"] <= most_descriptors
            });
            let sample = Sample {
                memory_mib: anonymous_mib(daemon.process.pid()),
                descriptors: metrics.0["process_open_fds"],
            };
            if samples.len().is_multiple_of(10) {
                println!("{:5} s: {sample:.1?}", start.elapsed().as_secs());
            }
            samples.push(sample);
        }
        let counts = scrapers.map(|(alive, scraper)| {
            drop(alive);
            scraper.join().unwrap()
        });
        counts.iter().sum::<usize>()
    });

    let steady_rounds = stop(&mut steady);
    let metrics = daemon.fresh();
    metrics.expect("calls_total", "target=steady function=first", steady_rounds);
    metrics.expect("calls_total", "target=steady function=held", 1.0);
    metrics.expect("calls_total", "target=brief function=first", brief_rounds);
    daemon.process.interrupt().success();

    // The first quarter is for warming up. The lowest samples are those with no closing under way.
    let quarter = samples.len() / 4;
    let lowest = |samples: &[Sample]| Sample {
        memory_mib: samples
            .iter()
            .map(|it| it.memory_mib)
            .fold(f64::MAX, f64::min),
        descriptors: samples
            .iter()
            .map(|it| it.descriptors)
            .fold(f64::MAX, f64::min),
    };
    let early = lowest(&samples[quarter..2 * quarter]);
    let late = lowest(&samples[samples.len() - quarter.max(2)..]);
    println!(
        "{processes} processes, {} reloads, {scrapes} scrapes, {} calls counted exactly\n\
         memory {:.1} to {:.1} MiB, descriptors {} to {}",
        4 * samples.len(),
        steady_rounds + brief_rounds,
        early.memory_mib,
        late.memory_mib,
        early.descriptors,
        late.descriptors
    );
    assert!(
        late.memory_mib <= early.memory_mib + most_growth_mib,
        "memory grows: {samples:?}"
    );
    // Clients' sockets come and go with the server's time-outs.
    assert!(
        late.descriptors <= early.descriptors + (STALLED_CLIENTS + 2) as f64,
        "descriptors leak: {samples:?}"
    );
}

/// A client that stops in the middle of its request, or never reads the answers.
fn stall(port: u16, while_asking: bool) -> TcpStream {
    let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    let request = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(8);
    let sent = if while_asking {
        &request[..20]
    } else {
        &request
    };
    client.write_all(sent.as_bytes()).unwrap();
    client
}

/// The resident memory that a process has allocated. Its code is left out, since that is read in
/// whenever a part of it first runs, such as the budget's.
fn anonymous_mib(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once("RssAnon:").unwrap();
    let kib: f64 = rest.split_whitespace().next().unwrap().parse().unwrap();
    kib / 1024.0
}

/// Checks the counters that every configuration has, and returns how often.
fn scrape_until(ended: &Receiver<()>, port: u16, pause: Duration) -> usize {
    let (mut highest, mut scrapes) = (HashMap::<String, f64>::new(), 0);
    let is_kept = |series: &str| {
        let comes_and_goes = ["extra", "second\"", "third", "fourth", "context-switches"];
        series.contains("_total") && !comes_and_goes.iter().any(|word| series.contains(word))
    };
    while ended.recv_timeout(pause.max(Duration::from_millis(100)))
        == Err(RecvTimeoutError::Timeout)
    {
        let Metrics(mut now) = Metrics::scrape(port);
        // A function's first call replaces its zero with series that have split labels.
        now.retain(|series, value| is_kept(series) && *value > 0.0);
        for (series, before) in &highest {
            // Under a budget, `self` is absent while no recent call has one.
            let may_pause =
                series.starts_with("fnpmu_self_") && series.contains("{target=\"visitor\"");
            let now = now.get(series).or(may_pause.then_some(before));
            assert!(
                now >= Some(before),
                "{series} fell from {before} to {now:?}"
            );
        }
        highest.extend(now);
        scrapes += 1;
    }
    scrapes
}
