//! Times probed calls of fnpmu's own calibration functions.

use std::slice;
use std::time::Instant;

use anyhow::{Result, bail};
use fnpmu_common::{FunctionId, Probe};
use serde::Serialize;

use super::calibrate::{Calibrator, median};
use crate::event::Event;
use crate::kernel::counter::{CounterListener, Counters};
use crate::kernel::{
    CALIBRATION_FUNCTIONS, CalibrationFunction, Instance, Link, LinkCloser, Needs, Program,
};
use crate::model::EventStatus;

/// A round is short, so that most rounds are not interrupted.
const CALLS_PER_ROUND: u32 = 100;

/// Where a call's exit probe is.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ExitSite {
    /// On an emulated instruction before the return. Only x86-64 needs that.
    Emulated,
    Ret,
    Uretprobe,
}

/// What one probed call costs, over and above the call itself.
#[derive(Serialize)]
pub struct Cost {
    /// How the kernel runs the entry's instruction: `emulated` or `stepped`.
    pub entry: &'static str,
    pub exit_probe: ExitSite,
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
    let [unprobed, _, emulated @ ..] = CALIBRATION_FUNCTIONS.emulated;
    let exits = [ExitSite::Emulated, ExitSite::Ret, ExitSite::Uretprobe];
    let mut kinds = Vec::new();
    for (index, exit) in exits.into_iter().enumerate() {
        kinds.push((emulated[index], "emulated", exit));
        kinds.push((CALIBRATION_FUNCTIONS.stepped[index], "stepped", exit));
    }
    kinds.retain(|(.., exit)| match exit {
        ExitSite::Emulated => cfg!(target_arch = "x86_64"),
        ExitSite::Ret => true,
        ExitSite::Uretprobe => !calibrator.uretprobe_is_fatal,
    });

    let mut costs = Vec::new();
    for count in [None].into_iter().chain(counts.iter().copied().map(Some)) {
        let counters = Counters::open(&events[..count.unwrap_or(0)], None)?;
        let states = counters.states();
        if let Some(state) = states.iter().find(|it| it.status != EventStatus::Counting) {
            let reason = state.reason.as_deref().unwrap_or_default();
            bail!("cannot count {} all the time: {reason}", state.name);
        }
        let instance = Instance::reading(&counters, count.unwrap_or(0), Needs::default())?;
        let mut links = Vec::new();
        for (id, (function, _, exit)) in (1..).zip(&kinds) {
            let id = count.map(|_| FunctionId(id));
            links.extend(attach(&calibrator, &instance, *function, *exit, id)?);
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

/// What a probe takes to read `event` once. Rounds with and without it alternate, since a machine's
/// speed drifts by more than that.
pub fn read_cost_ns(event: &Event) -> Result<f64> {
    let counters = Counters::open(slice::from_ref(event), None)?;
    let mut instance = Instance::reading(&counters, 1, Needs::default())?;
    let (function, id) = (CALIBRATION_FUNCTIONS.emulated[0], Some(FunctionId(1)));
    let links = attach(&Calibrator::new()?, &instance, function, ExitSite::Ret, id)?;
    let (mut maps, mut differences) = (vec![&mut instance.maps], Vec::new());
    for _ in 0..51 {
        let with_ns = time_ns(function);
        maps.stop(counters.running())?;
        differences.push(with_ns - time_ns(function));
        maps.start(counters.running())?;
    }
    LinkCloser::default().close(links);
    // A call reads it at its entry and at its exit.
    Ok((median(&differences).unwrap_or(0.0) / 2.0).max(0.0).round())
}

/// Attaches an entry and an exit probe to `function`. Without an `id`, the programs are empty.
fn attach(
    calibrator: &Calibrator,
    instance: &Instance,
    function: CalibrationFunction,
    exit: ExitSite,
    id: Option<FunctionId>,
) -> Result<[Link; 2]> {
    let (program, site) = match exit {
        ExitSite::Emulated => (Program::Exit, function.exit(false)),
        ExitSite::Ret => (Program::Exit, function.ret()),
        ExitSite::Uretprobe => (Program::Uretprobe, function.entry()),
    };
    let choose = |program: Program| id.map_or(program.emptied(), |_| program);
    let probe = Probe::new(id.unwrap_or(FunctionId::NONE));
    let exit = (
        site,
        probe.with(Probe::RETURNED, exit == ExitSite::Uretprobe),
    );
    Ok([
        calibrator.place(instance, choose(program), &[exit])?,
        calibrator.place(
            instance,
            choose(Program::Enter),
            &[(function.entry(), probe)],
        )?,
    ])
}

fn time_ns(function: CalibrationFunction) -> f64 {
    let start = Instant::now();
    (0..CALLS_PER_ROUND).for_each(|_| function.call());
    start.elapsed().as_nanos() as f64 / f64::from(CALLS_PER_ROUND)
}
