//! `fnpmu hunt`: samples an event to find the functions that cause it, and then counts the
//! *leaders*, which are the functions with the most samples.

mod config;
mod counting;
mod progress;
mod sampling;
mod suggestion;

use std::iter::zip;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};

use self::config::ConfigFile;
use self::counting::Counts;
use self::sampling::Next;
use crate::event::{self, Machine, Selection};
use crate::kernel::privilege;
use crate::model::hunt::{Hunt, SampledFunction};
use crate::output::{CANNOT_WRITE, Output, unless_closed};
use crate::process::Selector;
use crate::render::Format;
use crate::sampling::{Detail, Profiler, RankedFunction, SampledEvent, TargetState};
use crate::session::{self, HeldCommand, RunningCommand, StopConditions, signals};

pub struct Options {
    /// What to sample, and how to count. Its duration is for both, and its request has no patterns.
    pub session: session::Options,
    pub sampling_time: Option<Duration>,
    pub max_leaders: usize,
    pub format: Format,
    pub output: Option<PathBuf>,
    pub emit_config: Option<PathBuf>,
}

struct Findings {
    hunt: Hunt,
    /// A pattern for each leader that can be probed.
    patterns: Vec<String>,
    /// The executable of the highest-ranked function that is not in a library.
    program: Option<PathBuf>,
}

/// Samples, counts and writes the report. Returns the launched command's exit status.
pub fn run(options: &Options) -> Result<u8> {
    let session = &options.session;
    let wanted = &session.events;
    let events = event::select(&wanted.lists, &wanted.presets, &Machine::discover())?;
    privilege::require()?;
    let sampled = SampledEvent::choose(&events.events, session.has_default_events(), true)?;
    let output = Output::open(options.output.as_deref(), crate::store::Readers::Anyone)?;
    let config_file = ConfigFile::open(options)?;

    let held = HeldCommand::launch(session)?;
    let launched = held.as_ref().map(|held| &held.process);
    let selector = session.selector_for(launched.map(|process| process.pid));
    let name = selector.name();
    let launched_program =
        launched.and_then(|it| Some(it.mappings().ok()?.into_iter().next()?.path));
    let state = match session.selector {
        Some(_) => TargetState::Running,
        None => TargetState::Held,
    };
    let profiler = Profiler::start(
        &selector,
        sampled,
        &session.debug_dirs,
        state,
        Detail::Callers,
    )?;
    if profiler.processes().is_empty() && held.is_none() && !session.wait {
        let what = selector.describe();
        bail!("no process {what}\n  If it is still to be started, add --wait.");
    }
    let interrupt = held.is_none().then(signals::interrupt).transpose()?;
    sampling::announce(&profiler);
    let mut command = held.map(|held| held.release(session)).transpose()?;
    let stop = StopConditions {
        interrupt: interrupt.as_ref().map(AsFd::as_fd),
        command: command.as_mut(),
        deadline: session.duration.map(|duration| Instant::now() + duration),
    };
    // The files are written first, since ending a command that still runs can take long.
    let written = find(options, events, profiler, &name, stop).and_then(|found| {
        unless_closed(write(&found.hunt, options.format, output))?;
        let Some(file) = config_file else {
            return Ok(());
        };
        if session.selector.is_some() {
            return file.write(session, &name, &selector, &found.patterns);
        }
        let selector = Selector::Exe(found.program.or(launched_program).unwrap_or_default());
        file.write(session, &selector.name(), &selector, &found.patterns)
    });
    let status = command.map_or(Ok(0), RunningCommand::finish)?;
    written.map(|()| status)
}

fn find(
    options: &Options,
    events: Selection,
    mut profiler: Profiler,
    name: &str,
    mut stop: StopConditions,
) -> Result<Findings> {
    let started = SystemTime::now();
    let next = sampling::sample(options, &mut profiler, &mut stop)?;
    let (sampled_at, selector) = (Instant::now(), profiler.selector());
    let busy = stop
        .command
        .is_none()
        .then(|| crate::logging::Busy::with("reading symbols and unwinding stacks"));
    let mut ranking = profiler.finish();
    let (leaders, conclusion) = ranking.conclude(options.max_leaders);
    let leaders = &ranking.functions[..leaders];
    let patterns = Vec::from_iter(leaders.iter().map(|it| it.function.pattern()));
    drop(busy);
    // A picture shows only the samples.
    let is_picture = !matches!(options.format, Format::Table | Format::Json);
    let wanted: Vec<String> = patterns.iter().flatten().cloned().collect();

    let count = || match next {
        Next::Stop(reason) => Counts::none(started, counting::why_not_counted(reason).into()),
        Next::Count(_) if wanted.is_empty() || is_picture && options.emit_config.is_none() => {
            Counts::none(started, String::new())
        }
        Next::Count(time) => {
            let job = options.session.job(name.to_owned(), selector, events);
            let above = conclusion.as_ref().filter(|(it, _)| it.through.is_some());
            let favourite = above.and_then(|(_, rank)| patterns[*rank].as_ref());
            counting::count(job, (&wanted, favourite), time, sampled_at, &mut stop).unwrap_or_else(
                |error| {
                    tracing::warn!("cannot count the functions: {error:#}");
                    Counts::none(started, format!("{error:#}"))
                },
            )
        }
    };
    // Line tables are slow to read, and counting is mostly waiting.
    let (mut counts, lines) = thread::scope(|scope| {
        let lines = scope.spawn(|| RankedFunction::sampled(leaders));
        (count(), lines.join())
    });
    let lines = lines.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let rows = zip(leaders, &patterns).zip(lines);
    let rows = Vec::from_iter(rows.map(|((leader, pattern), sampled)| SampledFunction {
        row: counts.row(&leader.function, pattern.is_some()),
        share: leader.share,
        sampled,
    }));

    let still_running = stop.command.map(RunningCommand::take_still_running);
    counts.report.still_running = still_running.unwrap_or_default();
    let probeable = zip(leaders, patterns)
        .map(|(it, pattern)| pattern.filter(|_| !counts.has_refused(&it.function)));
    let probeable = Vec::from_iter(probeable);
    let next_command = conclusion.as_ref().map(|(_, rank)| {
        suggestion::next_command(
            &options.session,
            probeable[*rank].as_deref(),
            rows[*rank].row.counted().is_some(),
        )
    });
    let mut objects = ranking.functions.iter().flat_map(|it| &it.function.object);
    let program = objects.find(|it| it.is_executable() && !it.label().contains(".so"));
    Ok(Findings {
        patterns: probeable.into_iter().flatten().collect(),
        program: program.map(|object| object.path().to_owned()),
        hunt: Hunt {
            report: counts.report.with_functions(rows),
            sampling: ranking.sampling(leaders.len()),
            conclusion: conclusion.map(|(it, _)| it),
            next_command,
        },
    })
}

pub fn write(hunt: &Hunt, format: Format, output: Output) -> Result<()> {
    let written = output.for_reports(format, false).write_hunt(hunt);
    written.context(CANNOT_WRITE)
}
