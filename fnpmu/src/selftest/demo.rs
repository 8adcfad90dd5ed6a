//! `fnpmu demo`: the daemon, `top` and a report, on a workload whose answers are known.

use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::check::{Status, table};
use super::trial::{REFRESH, Trial};
use super::workload::{Order, Workload};
use crate::event::Machine;
use crate::logging;
use crate::model::Report;
use crate::output::Output;
use crate::render::Format;
use crate::session::Daemon;
use crate::source::ClientArgs;
use crate::text::time::format_duration;
use crate::top::{self, Source};

const THREADS: u64 = 4;

pub fn run(duration: Option<Duration>) -> Result<()> {
    let order = Order {
        workload: Workload::Requests,
        threads: THREADS,
        rounds: u64::MAX,
        plain_events: Vec::new(),
    };
    let presets = Vec::from_iter(Machine::discover().has_pmu().then_some("basic"));
    let trial = Trial::start(&order, &["page-faults", "context-switches"], &presets)?;
    watch(&trial.daemon, duration)?;

    let outcome = trial.stop()?;
    let mut writer = Output::stdout().for_reports(Format::Table, false);
    writer.write(&Report::of_interval(None, &outcome.snapshot))?;
    let checks = outcome.of_requests();
    let heading =
        format!("Known answers, from {THREADS} threads that sleep inside these functions");
    writeln!(io::stdout(), "\n{heading}:\n\n{}", table(&checks))?;
    ensure!(
        checks.iter().all(|check| check.status == Status::Passed),
        "the measurements differ from the known answers: `fnpmu doctor` may say why"
    );
    let advice = "Try your own program: sudo fnpmu stat -p PID -f FUNCTION";
    Ok(writeln!(io::stdout(), "They agree. {advice}")?)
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
