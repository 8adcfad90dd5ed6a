//! The checks of the hardware counters.

use anyhow::{Context, Result};
use fnpmu_common::MAX_EVENTS;

use super::check::Check;
use super::settings::Settings;
use crate::event::{self, Event, Machine};
use crate::kernel::counter::Counters;
use crate::model::EventStatus;

/// The default set has this many events.
const ENOUGH: usize = 4;
const RELEASE: &str = "stop other tools that count, or run `sysctl kernel.nmi_watchdog=0`";

pub fn checks(settings: &Settings) -> [Check; 3] {
    let has_pmu = Machine::discover().has_pmu();
    let (pmu, free) = if has_pmu {
        let untested = |why: &str| Check::untested("free_counters", why);
        match pmu() {
            Ok((pmu, None)) => {
                let free = free_counters();
                (
                    pmu,
                    free.unwrap_or_else(|error| untested(&format!("{error:#}"))),
                )
            }
            Ok((pmu, Some(why))) => (pmu, untested(why)),
            Err(error) => (
                Check::untested("pmu", &format!("{error:#}")),
                untested("needs a PMU"),
            ),
        }
    } else {
        let pmu = Check::ok("pmu", "absent").limited(
            "There are no hardware counters, as in most virtual machines. Calls, time, software \
             events and watchpoints still count.",
            "turn on the hypervisor's virtual PMU, or use a bare-metal machine",
        );
        (pmu, Check::ok("free_counters", 0))
    };
    [pmu, free, nmi_watchdog(settings, has_pmu)]
}

pub fn named(name: &str) -> Result<Event> {
    let events = event::describe(&[name.to_owned()], &[], &Machine::discover())?;
    events.into_iter().next().context("no such event")
}

/// With the reason, if counters cannot be tried.
fn pmu() -> Result<(Check, Option<&'static str>)> {
    let state = Counters::assess(&named("instructions")?)?;
    // The reason ends with its fix.
    let reason = state.reason.unwrap_or_default();
    let (cause, fix) = reason.rsplit_once(": ").unwrap_or((&reason, ""));
    let limited = |value| Check::ok("pmu", value).limited(format!("instructions:u: {cause}."), fix);
    Ok(match state.status {
        EventStatus::Counting | EventStatus::Rotating => (Check::ok("pmu", "counting"), None),
        EventStatus::Lost => (limited("busy"), None),
        EventStatus::Denied => {
            let why = "needs privileges";
            (Check::untested("pmu", why).noting(reason), Some(why))
        }
        EventStatus::Dead | EventStatus::Unsupported => {
            (limited("not counting"), Some("needs a PMU that counts"))
        }
    })
}

/// How many copies of one event run at once, on every CPU.
fn free_counters() -> Result<Check> {
    // No PMU has a fixed counter for branch misses, but an emulated one may lack the event.
    let mut event = named("branch-misses")?;
    if !matches!(
        Counters::assess(&event)?.status,
        EventStatus::Counting | EventStatus::Lost
    ) {
        event = named("instructions")?;
    }
    let copies = Vec::from_iter((0..MAX_EVENTS).map(|set| Event {
        set,
        ..event.clone()
    }));
    let free = Counters::open(&copies, None)?.running().count_ones() as usize;
    let check = Check::ok("free_counters", free);
    Ok(match free {
        MAX_EVENTS => check.noting("That is as many as one run can use."),
        ENOUGH.. => check,
        0 => check.limited("Something else holds every counter.", RELEASE),
        _ => check.limited("More events than this take turns.", RELEASE),
    })
}

fn nmi_watchdog(settings: &Settings, has_pmu: bool) -> Check {
    match settings.nmi_watchdog {
        None => Check::ok("nmi_watchdog", "absent"),
        Some(value) if value == 0 || !has_pmu => Check::ok("nmi_watchdog", value),
        Some(value) => Check::ok("nmi_watchdog", value).limited(
            "It holds one counter on every CPU.",
            "if events take turns, run `sysctl kernel.nmi_watchdog=0`",
        ),
    }
}
