//! `serve` and `stat` with default flags on Debian's Redis and PostgreSQL and on a forking server,
//! against their own counts.

mod postgres;
pub mod redis;
mod workers;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde_json::Value;

use super::child::Child;
use super::{Programs, verdict};
use crate::setup;

const STRETCH_SECONDS: usize = 15;
/// Stretches begin this many seconds after measuring does, or later.
const SETTLING_SECONDS: usize = 2;

/// A running server with its load.
pub trait Server: Sync {
    fn name(&self) -> &'static str;
    fn pid(&self) -> String;
    fn functions(&self) -> &'static [&'static str];
    /// Runs the load, and returns what it made the server do. It fails unless the server's own
    /// statistics agree.
    fn load(&self, seconds: usize) -> Result<Vec<Request>>;
}

/// One request: when it was answered, and how often it called each function.
pub struct Request {
    unix_seconds: f64,
    calls: &'static [u64],
}

/// Installs what the servers need.
pub fn install() -> Result<()> {
    setup::packages(&["redis-tools"])?;
    crate::servers::postgres().map(drop)
}

pub(super) fn run(programs: &Programs, seconds: usize) -> Result<()> {
    let workers = || workers::start(&programs.workers);
    let starts: [&dyn Fn() -> _; 3] = [&redis::start, &postgres::start, &workers];
    for start in starts {
        let server = start()?;
        for loops in [0, 2] {
            let spin = |_| Child::spawn(Command::new("sh").args(["-c", "while :; do :; done"]));
            let _loops = (0..loops).map(spin).collect::<Result<Vec<_>>>()?;
            println!(
                "{} with default flags, beside {loops} busy loops",
                server.name()
            );
            judge_serve(programs, &*server, seconds)?;
            judge_stat(programs, &*server)?;
        }
    }
    Ok(())
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port())
}

fn unix_seconds() -> f64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap_or_default().as_secs_f64()
}

/// Makes `rate` requests a second, as a Poisson process. Each returns its calls of each function.
fn at_random_times(
    rate: f64,
    seconds: usize,
    mut request: impl FnMut() -> Result<&'static [u64]>,
) -> Result<Vec<Request>> {
    let (mut requests, mut due) = (Vec::new(), unix_seconds());
    let end = due + seconds as f64;
    while due < end {
        due -= (1.0 - fastrand::f64()).ln() / rate;
        thread::sleep(Duration::from_secs_f64((due - unix_seconds()).max(0.0)));
        requests.push(Request {
            calls: request()?,
            unix_seconds: unix_seconds(),
        });
    }
    Ok(requests)
}

/// Runs `measure` while the server is under a load that outlasts `seconds`.
fn under_load<T>(
    server: &dyn Server,
    seconds: usize,
    measure: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<Request>)> {
    thread::scope(|scope| {
        let load = scope.spawn(|| server.load(seconds + 5));
        thread::sleep(Duration::from_secs(1));
        let measured = measure()?;
        Ok((measured, load.join().ok().context("the load has crashed")??))
    })
}

fn selection(server: &dyn Server) -> Vec<String> {
    let functions = server.functions().iter().map(|it| format!("-f{it}"));
    functions.chain([format!("-p{}", server.pid())]).collect()
}

fn true_calls(requests: &[Request], function: usize, from: f64, to: f64) -> f64 {
    let inside = requests
        .iter()
        .filter(|it| (from..to).contains(&it.unix_seconds));
    inside.map(|request| request.calls[function] as f64).sum()
}

/// How far `calls` is off, in percent. One call is always allowed for.
fn error(calls: f64, truth: f64) -> f64 {
    ((calls - truth).abs() - 1.0).max(0.0) / truth.max(1.0) * 100.0
}

fn row<'a>(answer: &'a Value, function: &str) -> &'a Value {
    let mut rows = answer["functions"].as_array().into_iter().flatten();
    rows.find(|row| row["function"] == function)
        .unwrap_or(&Value::Null)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// A report has `per_call` only where calls are weighed.
fn per_call(quantity: &Value) -> f64 {
    let mean = || number(&quantity["corrected"]) / number(&quantity["calls"]).max(1.0);
    quantity["per_call"].as_f64().unwrap_or_else(mean)
}

fn snapshot(port: u16) -> Result<Value> {
    let mut daemon = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    daemon.write_all(b"GET /api/v1/snapshot HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    daemon.read_to_string(&mut answer)?;
    let (_, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    Ok(serde_json::from_str(body)?)
}

fn judge_serve(programs: &Programs, server: &dyn Server, seconds: usize) -> Result<()> {
    let port = free_port()?;
    let time = |it: &Value| (number(&it["started_unix_ns"]) + number(&it["elapsed_ns"])) / 1e9;
    let (mut oldest, mut ending) = (0f64, 0.0);
    let (snapshots, requests) = under_load(server, seconds, || {
        let mut serve = Command::new(&programs.fnpmu);
        serve.args(["serve", &format!("--web.listen-address=127.0.0.1:{port}")]);
        let daemon = Child::saying(serve.args(selection(server)), "serving")?;
        let mut snapshots = Vec::new();
        for _ in 0..2 * seconds {
            thread::sleep(Duration::from_millis(500));
            let latest = snapshot(port)?;
            oldest = oldest.max(unix_seconds() - time(&latest));
            snapshots.push(latest);
        }
        let signalled = Instant::now();
        daemon.interrupt()?;
        ending = signalled.elapsed().as_secs_f64();
        snapshots.dedup_by_key(|it| it["elapsed_ns"].clone());
        snapshots.retain(|it| number(&it["elapsed_ns"]) >= SETTLING_SECONDS as f64 * 1e9);
        Ok(snapshots)
    })?;
    let (mut errors, mut fewest, mut most_spent) = (Vec::new(), f64::INFINITY, 0f64);
    for (old, new) in snapshots.iter().zip(snapshots.iter().skip(STRETCH_SECONDS)) {
        for (index, function) in server.functions().iter().enumerate() {
            let growth =
                |field| number(&row(new, function)[field]) - number(&row(old, function)[field]);
            let truth = true_calls(&requests, index, time(old), time(new));
            let calls = growth("estimated_calls");
            let second = number(&old["elapsed_ns"]) / 1e9;
            let what = format!("{function} from second {second:.0}, {calls} of {truth} calls");
            errors.push((error(calls, truth), what));
            if truth >= 100.0 * STRETCH_SECONDS as f64 {
                fewest = fewest.min(growth("calls"));
            }
        }
    }
    for (old, new) in snapshots.iter().zip(snapshots.iter().skip(10)) {
        let [before, after] = [old, new].map(|it| number(&it["targets"][0]["overhead_ns"]));
        most_spent = most_spent.max((after - before) / 1e7 / (time(new) - time(old)));
    }
    errors.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (worst, what) = errors.last().context("the run is shorter than a stretch")?;
    verdict(
        "serve: error in calls, 19 of 20 stretches of 15 s",
        errors[errors.len() * 19 / 20].0,
        "%",
        5.0,
    );
    verdict("serve: worst error in calls", *worst, "%", 10.0);
    println!("  that was {what}");
    verdict(
        "serve: 100 calls, over the fewest measured in a stretch",
        100.0 / fewest,
        "x",
        1.0,
    );
    verdict(
        "serve: reported overhead in the worst ten seconds",
        most_spent,
        "%",
        1.0,
    );
    verdict("serve: age of the oldest snapshot", oldest, " s", 2.0);
    verdict("serve: time from a signal to its end", ending, " s", 2.0);
    Ok(())
}

/// Returns the report of a run of ten seconds, and each function's true calls in it.
fn stat(programs: &Programs, server: &dyn Server, flags: &[&str]) -> Result<(Value, Vec<f64>)> {
    let ((report, began), requests) = under_load(server, 10, || {
        let mut stat = Command::new(&programs.fnpmu);
        stat.args(["stat", "--json", "--preset", "software"])
            .args(flags);
        let stat = Child::saying(stat.args(selection(server)), "measuring")?;
        let began = unix_seconds();
        thread::sleep(Duration::from_secs(10));
        Ok((serde_json::from_str::<Value>(&stat.interrupt()?)?, began))
    })?;
    let ended = began + number(&report["duration_seconds"]);
    let functions = 0..server.functions().len();
    let truth = functions.map(|index| true_calls(&requests, index, began, ended));
    Ok((report, truth.collect()))
}

fn judge_stat(programs: &Programs, server: &dyn Server) -> Result<()> {
    // A server faults less as it warms up, so there is an exact run on either side.
    let exact = || Ok::<_, anyhow::Error>(stat(programs, server, &["--max-overhead", "off"])?.0);
    let (before, (report, truth), after) = (exact()?, stat(programs, server, &[])?, exact()?);
    let (mut worst_calls, mut worst_faults) = (0f64, 0f64);
    for (function, truth) in server.functions().iter().zip(truth) {
        let calls = number(&row(&report, function)["estimated_calls"]);
        worst_calls = worst_calls.max(error(calls, truth));
        let level = &row(&report, function)["level"];
        println!(
            "  {function}: {calls} of {truth} calls, {}",
            level.as_str().unwrap_or("full")
        );
        let faults =
            [&before, &report, &after].map(|it| &row(it, function)["events"]["page-faults"]);
        let [before, found, after] = faults.map(per_call);
        let (exact, stderr) = (before.midpoint(after), number(&faults[1]["stderr"]));
        let allowed = (0.05 * exact).max(3.0 * stderr).max(f64::MIN_POSITIVE);
        if truth >= 1000.0 {
            println!(
                "    faults per call: {found:.3} ± {stderr:.3}, exactly {before:.3} and {after:.3}"
            );
            worst_faults = worst_faults.max((found - exact).abs() / allowed);
        }
    }
    verdict(
        "stat: worst error in calls over 10 s",
        worst_calls,
        "%",
        5.0,
    );
    verdict(
        "stat: error in faults per call, over what is allowed",
        worst_faults,
        "x",
        1.0,
    );
    Ok(())
}
