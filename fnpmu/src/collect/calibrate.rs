//! Measures what the probes add to each quantity, on functions of known length in fnpmu itself.

use std::array::from_fn;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fnpmu_common::{Cookie, EventIndex, FunctionId, MEASURED, Quantity, RowKey};

use super::bias::{ProbeCosts, RET_STEPS};

use super::sums::Sums;
use crate::binary::{FileOffset, RuntimeAddress};
use crate::event::{Bias, Event};
use crate::kernel::counter::Counters;
use crate::kernel::{
    CALIBRATION_FUNCTIONS, CalibrationFunction, Instance, Link, ProbeScope, Program, seccomp,
};
use crate::model::EventStatus;
use crate::process::{Mapping, Process};

/// The ids of the calibration functions, which are below `totals::FIRST_FREE_ID`.
const CALLER: FunctionId = FunctionId(1);
const CHILD: [FunctionId; 4] = [FunctionId(2), FunctionId(3), FunctionId(4), FunctionId(5)];

const CALLS_PER_ROUND: usize = 16;
/// The median of the rounds is taken, so a cold start or an interrupt does not count.
const ROUNDS: usize = 15;
/// How long calibration waits for multiplexed events to get enough turns.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Attaches probes to the calibration functions, in this process.
pub struct Calibrator {
    file: File,
    mappings: Vec<Mapping>,
    scope: ProbeScope,
    /// Whether this process's own seccomp filter would kill it for a uretprobe.
    pub uretprobe_is_fatal: bool,
}

impl Calibrator {
    pub fn new() -> Result<Self> {
        let process = Process::open(std::process::id())?;
        Ok(Self {
            file: File::open("/proc/self/exe").context("cannot open fnpmu's own file")?,
            mappings: process.mappings()?,
            scope: ProbeScope::Process {
                pid: process.pid,
                thread: process.pid,
            },
            uretprobe_is_fatal: process.has_seccomp_filter() && seccomp::sees_uretprobe(),
        })
    }

    pub fn place(
        &self,
        instance: &Instance,
        program: Program,
        points: &[(RuntimeAddress, Cookie)],
    ) -> Result<Link> {
        let offset = |address: RuntimeAddress| {
            let mapping = self
                .mappings
                .iter()
                .find(|mapping| mapping.range.contains(&address))?;
            Some(FileOffset(
                mapping.offset.0 + (address.0 - mapping.range.start.0),
            ))
        };
        let points: Option<Vec<_>> = points
            .iter()
            .map(|(at, cookie)| Some((offset(*at)?, *cookie)))
            .collect();
        let points = points.context("fnpmu's own code is not mapped from its file")?;
        instance
            .prober
            .attach(program, &self.file, &points, self.scope)
            .map_err(|error| error.context("cannot place a uprobe (`fnpmu doctor` says why)"))
    }
}

/// For each quantity, an experiment's mean per call in each round.
type Samples = [Vec<f64>; MEASURED];

/// Returns the costs for each quantity that counted. The caller closes the `links` that it adds.
pub fn calibrate(
    instance: &mut Instance,
    counters: &mut Counters,
    events: &[Event],
    links: &mut Vec<Link>,
) -> Result<[Option<ProbeCosts>; MEASURED]> {
    let calibrator = Calibrator::new()?;
    let caller = CALIBRATION_FUNCTIONS.caller;
    let [by_uretprobe, by_ret, stray, unprobed] = CALIBRATION_FUNCTIONS.emulated;
    let stepped = CALIBRATION_FUNCTIONS.stepped[0];
    let cookie = Cookie::new;
    let mut exits = vec![
        (caller.ret(), cookie(CALLER)),
        (by_ret.ret(), cookie(CHILD[1])),
        (stepped.ret(), cookie(CHILD[2])),
        (stray.ret(), cookie(CHILD[3]).with(Cookie::BORROWED, true)),
    ];
    if calibrator.uretprobe_is_fatal {
        exits.push((by_uretprobe.ret(), cookie(CHILD[0])));
    } else {
        let point = (
            by_uretprobe.entry(),
            cookie(CHILD[0]).with(Cookie::RETURNED, true),
        );
        links.push(calibrator.place(instance, Program::Uretprobe, &[point])?);
    }
    links.push(calibrator.place(instance, Program::Exit, &exits)?);
    let entries = [
        (caller, CALLER),
        (by_uretprobe, CHILD[0]),
        (by_ret, CHILD[1]),
        (stepped, CHILD[2]),
    ];
    let entries = entries.map(|(function, id)| (function.entry(), cookie(id)));
    links.push(calibrator.place(instance, Program::Enter, &entries)?);

    let experiments = [
        (unprobed, None),
        (by_uretprobe, Some(CHILD[0])),
        (by_ret, Some(CHILD[1])),
        (stepped, Some(CHILD[2])),
        (stray, None),
    ];
    let samples = run(instance, counters, &experiments)?;
    Ok(from_fn(|index| {
        let quantity = Quantity(index);
        let bias = match quantity.event() {
            Some(event) => events.get(event.0)?.bias,
            None => Bias::Repeatable,
        };
        let instruction = f64::from(u8::from(bias == Bias::Instructions));
        let in_caller = |experiment: usize| {
            Some(median(&samples[experiment][0][quantity])? - median(&samples[0][0][quantity])?)
        };
        let inner = |experiment: usize| {
            let length = experiments[experiment].0.instructions as f64 * instruction;
            Some(median(&samples[experiment][1][quantity])? - length)
        };
        let stepped = inner(3)? - inner(2)?;
        Some(ProbeCosts {
            inner: [inner(1)?, inner(2)?],
            outer: [in_caller(1)? - inner(1)?, in_caller(2)? - inner(2)?],
            stepped,
            moved: instruction,
            stray: in_caller(4)? - RET_STEPS * stepped,
            repeatable: bias != Bias::Noisy,
        })
    }))
}

/// Runs the experiments, and returns for each what the caller read and what the callee read.
fn run(
    instance: &mut Instance,
    counters: &mut Counters,
    experiments: &[(CalibrationFunction, Option<FunctionId>)],
) -> Result<Vec<[Samples; 2]>> {
    experiments[0].0.call_nested();
    let mut thread = None;
    instance.maps.rows.for_each(|key, _| {
        thread = thread.or((key.function() == CALLER).then(|| key.thread()));
        Ok(())
    })?;
    let thread = thread.context("a probe on fnpmu's own code did not fire")?;

    let mut samples = vec![<[Samples; 2]>::default(); experiments.len()];
    let deadline = Instant::now() + MAX_WAIT;
    for round in 1.. {
        let next_turn = counters.maintain(Instant::now(), &mut vec![&mut instance.maps])?;
        for ((function, child), samples) in experiments.iter().zip(&mut samples) {
            (0..CALLS_PER_ROUND).for_each(|_| function.call_nested());
            for (function, samples) in [Some(CALLER), *child].into_iter().flatten().zip(samples) {
                let Some(row) = instance.maps.rows.take(RowKey::new(thread, function))? else {
                    continue;
                };
                let sums = Sums::of(&row);
                for quantity in Quantity::measured().filter(|quantity| sums.counted(*quantity) > 0)
                {
                    samples[quantity]
                        .push(sums.total[quantity] as f64 / sums.counted(quantity) as f64);
                }
            }
        }
        if round % ROUNDS != 0 {
            continue;
        }
        let waiting = counters.states().iter().enumerate().any(|(event, state)| {
            state.status == EventStatus::Rotating
                && samples[0][0][EventIndex(event).quantity()].len() < ROUNDS / 2
        });
        if !waiting || next_turn > deadline {
            break;
        }
        std::thread::sleep(next_turn.saturating_duration_since(Instant::now()));
    }
    Ok(samples)
}

fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}
