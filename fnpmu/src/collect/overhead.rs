//! Times probed calls of fnpmu's own specimens.

use std::time::Instant;

use anyhow::{Result, bail};
use fnpmu_common::{Cookie, FunctionId};
use serde::Serialize;

use super::calibrate::Calibrator;
use super::collector::load;
use crate::event::Event;
use crate::kernel::counter::Counters;
use crate::kernel::{CALIBRATION_FUNCTIONS, CalibrationFunction, Instance, Link, Program, Reaper};
use crate::model::{EventStatus, ExitProbe};

/// A round is short, so that most rounds are not interrupted.
const CALLS_PER_ROUND: u32 = 100;

/// What one probed call costs, over and above the call itself.
#[derive(Serialize)]
pub struct Cost {
    /// How the kernel runs the entry's instruction: `emulated` or `stepped`.
    pub entry: &'static str,
    pub exit_probe: ExitProbe,
    /// `None` with empty programs, which show the kernel's own share.
    pub events: Option<usize>,
    /// The median of the rounds, and the times that a tenth and nine tenths of them were under.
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
        if let Some(state) = counters
            .states()
            .iter()
            .find(|state| state.status != EventStatus::Counting)
        {
            bail!(
                "cannot count {} all the time: {}",
                state.name,
                state.reason.as_deref().unwrap_or_default()
            );
        }
        let mut instance = load(&counters, count.unwrap_or(0), false)?;
        let mut links = Vec::new();
        for (number, (specimen, _, exit)) in (1..).zip(&kinds) {
            let cookie = count.map(|_| Cookie::new(FunctionId(number)));
            links.extend(probe(
                &calibrator,
                &mut instance,
                *specimen,
                *exit == ExitProbe::Uretprobe,
                cookie,
            )?);
        }
        let mut samples = vec![Vec::new(); kinds.len()];
        for _ in 0..rounds {
            let bare_ns = time_ns(unprobed);
            for ((specimen, ..), samples) in kinds.iter().zip(&mut samples) {
                samples.push(time_ns(*specimen) - bare_ns);
            }
        }
        Reaper::default().close(links);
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

/// Without a cookie, the programs are empty.
fn probe(
    calibrator: &Calibrator,
    instance: &mut Instance,
    specimen: CalibrationFunction,
    by_uretprobe: bool,
    cookie: Option<Cookie>,
) -> Result<[Link; 2]> {
    let (program, site) = if by_uretprobe {
        (Program::Uretprobe, specimen.entry())
    } else {
        (Program::Exit, specimen.ret())
    };
    let choose = |program: Program| {
        if cookie.is_some() {
            program
        } else {
            program.emptied()
        }
    };
    let cookie = cookie.unwrap_or(Cookie(0));
    Ok([
        calibrator.place(
            instance,
            choose(program),
            &[(site, cookie.with(Cookie::RETURNED, by_uretprobe))],
        )?,
        calibrator.place(
            instance,
            choose(Program::Enter),
            &[(specimen.entry(), cookie)],
        )?,
    ])
}

fn time_ns(specimen: CalibrationFunction) -> f64 {
    let start = Instant::now();
    (0..CALLS_PER_ROUND).for_each(|_| specimen.call());
    start.elapsed().as_nanos() as f64 / f64::from(CALLS_PER_ROUND)
}
