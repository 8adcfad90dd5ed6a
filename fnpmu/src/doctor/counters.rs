//! The checks of the hardware counters.

use anyhow::Result;
use fnpmu_common::MAX_EVENTS;

use super::check::Check;
use super::settings::Settings;
use crate::event::{self, Machine};
use crate::kernel::counter::Counters;
use crate::model::EventStatus;

/// The number of events in the default set.
const DEFAULT_EVENTS: usize = 4;
const HOW_TO_FREE: &str = "stop other tools that count, or run `sysctl kernel.nmi_watchdog=0`";

pub fn checks(settings: &Settings) -> [Check; 3] {
    let has_pmu = Machine::discover().has_pmu();
    let [pmu, free] = if has_pmu {
        pmu_and_free_counters().unwrap_or_else(|error| {
            let pmu = Check::untested("pmu", &format!("{error:#}"));
            [pmu, Check::untested("free_counters", "needs a PMU")]
        })
    } else {
        let pmu = Check::ok("pmu", "absent").limited(
            "There are no hardware counters, as in most virtual machines. Calls, time, software \
             events and watchpoints still count.",
            "turn on the hypervisor's virtual PMU, or use a bare-metal machine",
        );
        [pmu, Check::ok("free_counters", 0)]
    };
    [pmu, free, nmi_watchdog(settings, has_pmu)]
}

fn pmu_and_free_counters() -> Result<[Check; 2]> {
    let state = Counters::assess(&event::named("instructions")?)?;
    // A reason has the form "cause: fix".
    let reason = state.reason.unwrap_or_default();
    let (cause, fix) = reason.rsplit_once(": ").unwrap_or((&reason, ""));
    let limited = |value| Check::ok("pmu", value).limited(format!("instructions:u: {cause}."), fix);
    let untested = |why: &str| Check::untested("free_counters", why);
    let free = || free_counters().unwrap_or_else(|error| untested(&format!("{error:#}")));
    Ok(match state.status {
        EventStatus::Counting | EventStatus::Rotating => [Check::ok("pmu", "counting"), free()],
        EventStatus::Lost => [limited("busy"), free()],
        EventStatus::Denied => {
            let why = "needs privileges";
            [Check::untested("pmu", why).noting(reason), untested(why)]
        }
        EventStatus::Dead | EventStatus::Unsupported => {
            [limited("not counting"), untested("needs a PMU that counts")]
        }
    })
}

/// Checks how many copies of one event run at once, on every CPU.
fn free_counters() -> Result<Check> {
    // No PMU has a fixed counter for branch misses, but an emulated one may lack the event.
    let mut event = event::named("branch-misses")?;
    let status = Counters::assess(&event)?.status;
    if !matches!(status, EventStatus::Counting | EventStatus::Lost) {
        event = event::named("instructions")?;
    }
    let free = Counters::free_for(&event)?;
    let check = Check::ok("free_counters", free);
    Ok(match free {
        MAX_EVENTS => check.noting("That is as many as one run can use."),
        DEFAULT_EVENTS.. => check,
        0 => check.limited("Something else holds every counter.", HOW_TO_FREE),
        _ => check.limited("More events than this take turns.", HOW_TO_FREE),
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
