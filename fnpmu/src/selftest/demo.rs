//! `fnpmu demo`: the daemon, `top` and a report, on a workload whose answers are known.

pub mod workload;

use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::workload::{ANSWERS, THREADS};
use crate::config::Budget;
use crate::event::Machine;
use crate::kernel::privilege;
use crate::logging;
use crate::model::{Report, Scope, Snapshot};
use crate::output::Output;
use crate::render::Format;
use crate::session::{self, Daemon, Mode, Options, Session};
use crate::source::ClientArgs;
use crate::text::time::format_duration;
use crate::text::{Align, Table, units};
use crate::top::{self, Source};

const REFRESH: Duration = Duration::from_millis(500);
/// The share by which page faults may differ, since a thread's first calls fault in code and stack.
const TOLERANCE: f64 = 0.01;

pub fn run(duration: Option<Duration>) -> Result<()> {
    privilege::require()?;
    // In a process group of its own, the workload outlives Ctrl-C and can still print its count.
    let mut child = Command::new(std::env::current_exe()?)
        .args(["demo", "--workload"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .context("cannot start the demo's workload")?;
    let daemon = Daemon::start(Session::start(&options(child.id())?)?, REFRESH / 2)?;
    let input = child.stdin.as_mut().context("the workload has no input")?;
    input.write_all(b"\n")?;
    watch(&daemon, duration)?;

    let output = child.wait_with_output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let requests = printed.trim().parse().context("the workload failed")?;
    let snapshot = daemon.stop()?.snapshot(false)?;
    let mut writer = Output::open(None)?.for_reports(Format::Table, false);
    writer.write(&Report::of_interval(None, &snapshot))?;
    let (table, agrees) = compare(&snapshot, requests);
    let heading =
        format!("Known answers, from {THREADS} threads that sleep inside these functions");
    writeln!(io::stdout(), "\n{heading}:\n\n{table}")?;
    ensure!(
        agrees,
        "the measurements differ from the known answers: `fnpmu doctor` may say why"
    );
    let advice = "Try your own program: sudo fnpmu stat -p PID -f FUNCTION";
    Ok(writeln!(io::stdout(), "They agree. {advice}")?)
}

fn options(pid: u32) -> Result<Options> {
    let request = session::request(&ANSWERS.map(|answer| answer.function.to_owned()))?;
    let mut options = Options::new(Mode::Top, request);
    options.selector = Some(options.selector_for(Some(pid)));
    options.wait = true;
    options.budget = Some(Budget::OFF);
    options.events.lists = vec!["page-faults,context-switches".into()];
    if Machine::discover().has_pmu() {
        options.events.presets = vec!["basic".into()];
    }
    Ok(options)
}

/// Shows `top`, connected to the daemon over HTTP. Without a terminal, it only waits.
fn watch(daemon: &Daemon, duration: Option<Duration>) -> Result<()> {
    if !(io::stdout().is_terminal() && io::stdin().is_terminal()) {
        let duration = duration.unwrap_or(Duration::from_secs(2));
        let time = format_duration(duration);
        logging::say(&format!("measuring {THREADS} threads for {time}"));
        std::thread::sleep(duration);
        return Ok(());
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    let source = Source::Remote(
        address,
        ClientArgs::default().client(Duration::from_secs(5))?,
    );
    daemon.listen(listener, "/metrics", Default::default())?;
    let mut options = top::Options::every(REFRESH);
    options.duration = duration;
    logging::defer_during(|| top::run(source, options))
}

/// Returns a table of the known and the measured values, and whether they all agree.
fn compare(snapshot: &Snapshot, requests: u64) -> (Table, bool) {
    let mut table = Table::new([
        ("function", Align::Left),
        ("quantity", Align::Left),
        ("known", Align::Right),
        ("measured", Align::Right),
    ]);
    let mut agrees = true;
    for answer in ANSWERS {
        let mut functions = snapshot.functions.iter();
        let function = functions.find(|it| it.function == answer.function);
        let calls = function.map(|function| function.calls);
        agrees &= calls == Some(requests);
        let calls = calls.map_or(units::DASH.into(), units::count);
        table.row([answer.function, "calls", &units::count(requests), &calls]);
        let mut quantities = vec![("page faults per call", answer.total, Scope::Total)];
        if answer.own != answer.total {
            quantities.push(("  without its callees", answer.own, Scope::Own));
        }
        for (quantity, known, scope) in quantities {
            let measured = function.and_then(|it| it.events.get("page-faults")?.per_call(scope));
            let allowed = TOLERANCE * answer.total as f64;
            agrees &= measured.is_some_and(|value| (value - known as f64).abs() <= allowed);
            let measured = measured.map_or(units::DASH.into(), |value| format!("{value:.3}"));
            table.row(["", quantity, &known.to_string(), &measured]);
        }
    }
    (table, agrees)
}
