//! The first half of a hunt: how long to sample, and whether anything is left to count.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::progress::Progress;
use super::{Args, Endings};
use crate::collect::wait;
use crate::command::notices;
use crate::hunt::Survey;
use crate::text::printable;
use crate::text::units::counted;

const USUAL: Duration = Duration::from_secs(1);
/// Unless a time was given, sampling goes on for this long while it has too few samples.
const LONGEST: Duration = Duration::from_millis(2500);
const ENOUGH_SAMPLES: u64 = 400;
const COUNTING: Duration = Duration::from_millis(1500);
/// How many functions the suggested `stat` command names.
const SUGGESTED: usize = 3;

/// Why no counting follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Over {
    Interrupted,
    CommandEnded,
    TargetEnded,
    TimeUp,
}

pub fn announce(survey: &Survey) {
    let subject = survey.subject();
    subject
        .stands_in
        .iter()
        .for_each(|why| tracing::info!("{why}"));
    let event = printable(&subject.event.name);
    notices::say(&match survey.processes() {
        0 => format!("sampling {event} once there is a process"),
        1 => format!("sampling {event} in 1 process"),
        several => format!("sampling {event} in {several} processes"),
    });
}

/// Returns the time that is left for counting. `None` is as long as the command runs.
pub fn sample(
    args: &Args,
    survey: &mut Survey,
    endings: &Endings,
) -> Result<Result<Option<Duration>, Over>> {
    let given = args.sample.or(args.duration.map(|whole| whole / 2));
    let mut progress = Progress::new(endings);
    let (start, watched) = (Instant::now(), endings.descriptors());
    let is_awaited = args.wait || endings.command.is_some();
    let mut busy_since = start;
    loop {
        let ready = wait(&watched, Instant::now() + Survey::TICK)?;
        let stood_in = survey.subject().stands_in.is_some();
        survey.step()?;
        if let Some(why) = survey.subject().stands_in.as_ref().filter(|_| !stood_in) {
            progress.suspend(|| tracing::info!("{why}"));
            busy_since = Instant::now();
        }
        // What has still to start, or to be given work, loses no time by that.
        if is_awaited && survey.samples() == 0 {
            busy_since = Instant::now();
        }
        let left = args.duration.map(|it| it.saturating_sub(start.elapsed()));
        let over = match ready[..] {
            [true, ..] => Some(Over::Interrupted),
            [_, true] => Some(Over::CommandEnded),
            _ if survey.has_ended() && endings.command.is_none() => Some(Over::TargetEnded),
            _ => (left == Some(Duration::ZERO)).then_some(Over::TimeUp),
        };
        if let Some(over) = over {
            return Ok(Err(over));
        }
        let is_scarce = survey.samples() < ENOUGH_SAMPLES;
        let spent = busy_since.elapsed();
        let length = given.unwrap_or(if is_scarce && spent >= USUAL {
            LONGEST
        } else {
            USUAL
        });
        if spent >= length || survey.is_spent() {
            return Ok(Ok(left.or(endings.command.is_none().then_some(COUNTING))));
        }
        progress.show(spent, length, || counted(survey.samples(), "sample"));
    }
}

impl Over {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Interrupted => "the hunt was interrupted before any probe was placed",
            Self::TargetEnded => "the processes ended before any probe was placed",
            Self::TimeUp => "sampling took all of --duration",
            Self::CommandEnded => {
                "the command ended before any probe was placed. Give a shorter --sample, or run \
                 it under `fnpmu stat` with these functions"
            }
        }
    }
}

/// Prints the command that counts the first of `patterns` in another run, which is the user's to make.
pub fn suggest_stat(args: &Args, patterns: &[String]) {
    let (target, events) = (&args.target, &args.events);
    let pids = target.pid.iter().map(u32::to_string).collect();
    let exe = target.exe.iter().map(|it| it.display().to_string());
    let flags = [
        ("-p", pids),
        ("--exe", exe.collect()),
        ("--comm", Vec::from_iter(target.comm.clone())),
        ("--cgroup", Vec::from_iter(target.cgroup.clone())),
        ("--unit", Vec::from_iter(target.unit.clone())),
        ("--container", Vec::from_iter(target.container.clone())),
        ("-e", events.events.clone()),
        ("--preset", events.presets.clone()),
        ("-f", patterns.iter().take(SUGGESTED).cloned().collect()),
    ];
    let mut line = String::from(if target.all {
        "fnpmu stat --all"
    } else {
        "fnpmu stat"
    });
    for (flag, values) in flags {
        line.extend(
            values
                .iter()
                .map(|it| format!(" {flag} {}", quoted(it.as_ref()))),
        );
    }
    line += " --";
    line.extend(args.command.iter().map(|it| format!(" {}", quoted(it))));
    notices::say(
        "the command ended before any call was counted. This runs it again and counts the leaders:",
    );
    notices::say(&format!("  {}", printable(&line)));
}

/// As a POSIX shell reads it.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
