//! Times probed calls of fnpmu's own calibration functions.

use std::time::Instant;

use anyhow::{Result, bail};
use fnpmu_common::{Cookie, FunctionId};
use serde::Serialize;

use super::calibrate::Calibrator;

use crate::event::Event;
use crate::kernel::counter::Counters;
use crate::kernel::{
    CALIBRATION_FUNCTIONS, CalibrationFunction, Instance, Link, LinkCloser, Program,
};
use crate::model::{EventStatus, ExitProbe};

/// A round is short, so that most rounds are not interrupted.
const CALLS_PER_ROUND: u32 = 100;

/// What one probed call costs, over and above the call itself.
#[derive(Serialize)]
pub struct Cost {
    /// How the kernel runs the entry's instruction: `emulated` or `stepped`.
    pub entry: &'static str,
    pub exit_probe: ExitProbe,
    /// How many events were read, or `None` for empty programs, which show the kernel's share.
    pub events: Option<usize>,
    /// The median of the rounds. The next two are their 10th and 90th percentiles.
    pub median_ns: f64,
    pub p10_ns: f64,
    pub p90_ns: f64,
}

/// Measures every kind of site with empty programs, and then with the first `n` of `events` for
/// each `n` in `counts`.
pub fn probe_costs(events: &[Event], counts: &[usize], rounds: usize) -> Result<Vec<Cost>> {
    let calibrator = Calibrator::new()?;
    let [by_uretprobe, by_ret, unprobed, _] = CALIBRATION_FUNCTIONS.emulated;
    let [stepped_by_uretprobe, stepped_by_ret] = CALIBRATION_FUNCTIONS.stepped;
    let mut kinds = vec![
        (by_uretprobe, "emulated", ExitProbe::Uretprobe),
        (stepped_by_uretprobe, "stepped", ExitProbe::Uretprobe),
        (by_ret, "emulated", ExitProbe::Ret),
        (stepped_by_ret, "stepped", ExitProbe::Ret),
    ];
    kinds.retain(|(.., exit)| *exit == ExitProbe::Ret || !calibrator.uretprobe_is_fatal);

    let mut costs = Vec::new();
    for count in [None].into_iter().chain(counts.iter().copied().map(Some)) {
        let counters = Counters::open(&events[..count.unwrap_or(0)], None)?;
        let states = counters.states();
        if let Some(state) = states.iter().find(|it| it.status != EventStatus::Counting) {
            let reason = state.reason.as_deref().unwrap_or_default();
            bail!("cannot count {} all the time: {reason}", state.name);
        }
        let instance = Instance::reading(&counters, count.unwrap_or(0), false)?;
        let mut links = Vec::new();
        for (id, (function, _, exit)) in (1..).zip(&kinds) {
            let cookie = count.map(|_| Cookie::new(FunctionId(id)));
            let is_uretprobe = *exit == ExitProbe::Uretprobe;
            let pair = probe(&calibrator, &instance, *function, is_uretprobe, cookie)?;
            links.extend(pair);
        }
        let mut samples = vec![Vec::new(); kinds.len()];
        for _ in 0..rounds {
            let bare_ns = time_ns(unprobed);
            for ((function, ..), samples) in kinds.iter().zip(&mut samples) {
                samples.push(time_ns(*function) - bare_ns);
            }
        }
        LinkCloser::default().close(links);
        for (&(_, entry, exit_probe), mut samples) in kinds.iter().zip(samples) {
            samples.sort_by(f64::total_cmp);
            let tenths = |tenths: usize| samples[samples.len() * tenths / 10].round();
            costs.push(Cost {
                entry,
                exit_probe,
                events: count,
                median_ns: tenths(5),
                p10_ns: tenths(1),
                p90_ns: tenths(9),
            });
        }
    }
    Ok(costs)
}

/// Attaches an entry and an exit probe to `function`. Without a `cookie`, the programs are empty.
fn probe(
    calibrator: &Calibrator,
    instance: &Instance,
    function: CalibrationFunction,
    by_uretprobe: bool,
    cookie: Option<Cookie>,
) -> Result<[Link; 2]> {
    let (program, site) = if by_uretprobe {
        (Program::Uretprobe, function.entry())
    } else {
        (Program::Exit, function.ret())
    };
    let choose = |program: Program| {
        if cookie.is_some() {
            program
        } else {
            program.emptied()
        }
    };
    let cookie = cookie.unwrap_or(Cookie(0));
    let exit = (site, cookie.with(Cookie::RETURNED, by_uretprobe));
    let entry = (function.entry(), cookie);
    Ok([
        calibrator.place(instance, choose(program), &[exit])?,
        calibrator.place(instance, choose(Program::Enter), &[entry])?,
    ])
}

fn time_ns(function: CalibrationFunction) -> f64 {
    let start = Instant::now();
    (0..CALLS_PER_ROUND).for_each(|_| function.call());
    start.elapsed().as_nanos() as f64 / f64::from(CALLS_PER_ROUND)
}
