//! Measures what the probes add to each quantity, on functions of known length in fnpmu itself.

use std::array::from_fn;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fnpmu_common::{CPU, Epilogue, EventIndex, FunctionId, MEASURED, Probe, Quantity, RowKey};

use super::bias::ProbeCosts;
use super::sums::Sums;
use crate::binary::FileOffset;
use crate::event::{Bias, Event, Machine};
use crate::kernel::counter::{Counters, on_one_of};
use crate::kernel::{
    AttachPoint, CALIBRATION_FUNCTIONS, CalibrationFunction, CalibrationSite, Instance, Link,
    LinkCloser, Needs, ProbeScope, Program, seccomp,
};
use crate::model::{EventStatus, HitCosts};
use crate::process::{Mapping, Process};

/// The ids of the calibration functions, which are below `totals::FIRST_FREE_ID`.
const CALLER: FunctionId = FunctionId(1);
const BY_URETPROBE: FunctionId = FunctionId(2);
const PLAIN: FunctionId = FunctionId(3);
const STEPPED_ENTRY: FunctionId = FunctionId(4);
const STEPPED_EXIT: FunctionId = FunctionId(5);
const STRAY: FunctionId = FunctionId(6);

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
        points: &[(CalibrationSite, Probe)],
    ) -> Result<Link> {
        let point = |&(CalibrationSite { address, remaining }, probe): &(_, Probe)| {
            let mut mappings = self.mappings.iter();
            let mapping = mappings.find(|mapping| mapping.range.contains(&address))?;
            let offset = FileOffset(mapping.offset.0 + (address.0 - mapping.range.start.0));
            let epilogue = Epilogue {
                if_holds: remaining,
                otherwise: remaining,
                ..Epilogue::default()
            };
            Some(AttachPoint {
                epilogue,
                ..AttachPoint::new(offset, probe)
            })
        };
        let points: Option<Vec<_>> = points.iter().map(point).collect();
        let points = points.context("fnpmu's own code is not mapped from its file")?;
        instance
            .prober
            .attach(program, &self.file, &points, self.scope)
            .map_err(|error| error.context("cannot place a uprobe (`fnpmu doctor` says why)"))
    }
}

/// For each quantity, the mean per call that a probed caller and its callee read in each round.
#[derive(Default)]
struct Experiment {
    caller: [Vec<f64>; MEASURED],
    callee: [Vec<f64>; MEASURED],
}

/// Returns the costs for each quantity that counted. The caller closes the `links` that it adds.
pub fn calibrate(
    instance: &mut Instance,
    counters: &mut Counters,
    events: &[Event],
    links: &mut Vec<Link>,
) -> Result<[Option<ProbeCosts>; MEASURED]> {
    let kinds = Machine::discover().core_kinds();
    calibrate_on(&kinds, instance, counters, events, links)
}

/// `kinds` has the CPUs of each kind of core, or nothing if any will do.
fn calibrate_on(
    kinds: &[Vec<u32>],
    instance: &mut Instance,
    counters: &mut Counters,
    events: &[Event],
    links: &mut Vec<Link>,
) -> Result<[Option<ProbeCosts>; MEASURED]> {
    let calibrator = Calibrator::new()?;
    let caller = CALIBRATION_FUNCTIONS.caller;
    let [by_uretprobe, plain, stepped_exit, stray, unprobed] = CALIBRATION_FUNCTIONS.emulated;
    let stepped_entry = CALIBRATION_FUNCTIONS.stepped[0];
    let probe = Probe::new;
    let mut exits = vec![
        (caller.exit(false), probe(CALLER)),
        (plain.exit(false), probe(PLAIN)),
        (stepped_entry.exit(false), probe(STEPPED_ENTRY)),
        (stepped_exit.exit(true), probe(STEPPED_EXIT)),
        (stray.exit(false), probe(STRAY).with(Probe::BORROWED, true)),
    ];
    if calibrator.uretprobe_is_fatal {
        exits.push((by_uretprobe.ret(), probe(BY_URETPROBE)));
    } else {
        let probe = probe(BY_URETPROBE).with(Probe::RETURNED, true);
        let points = [(by_uretprobe.entry(), probe)];
        links.push(calibrator.place(instance, Program::Uretprobe, &points)?);
    }
    links.push(calibrator.place(instance, Program::Exit, &exits)?);
    let experiments = [
        (unprobed, None),
        (by_uretprobe, Some(BY_URETPROBE)),
        (plain, Some(PLAIN)),
        (stepped_entry, Some(STEPPED_ENTRY)),
        (stepped_exit, Some(STEPPED_EXIT)),
        (stray, None),
    ];
    let entries = experiments.iter().copied().chain([(caller, Some(CALLER))]);
    let entries = entries.filter_map(|(function, id)| Some((function.entry(), probe(id?))));
    links.push(calibrator.place(instance, Program::Enter, &Vec::from_iter(entries))?);

    let mut measure = || Ok(costs_of(&run(instance, counters, experiments)?, events));
    let on_kind = |cpus: &Vec<u32>| on_one_of(cpus, &mut measure);
    let of_kinds = kinds
        .iter()
        .filter_map(on_kind)
        .collect::<Result<Vec<_>>>()?;
    if of_kinds.is_empty() {
        return measure();
    }
    let counted = |index: usize| of_kinds.iter().filter_map(move |costs| costs[index]);
    Ok(from_fn(|index| counted(index).reduce(ProbeCosts::between)))
}

/// Solves for the costs, from the experiments in the order in which [`calibrate`] lists them.
fn costs_of(samples: &[Experiment; 6], events: &[Event]) -> [Option<ProbeCosts>; MEASURED] {
    let [by_uretprobe, plain, ..] = CALIBRATION_FUNCTIONS.emulated;
    let stepped_entry = CALIBRATION_FUNCTIONS.stepped[0];
    let [
        of_unprobed,
        of_uretprobe,
        of_plain,
        of_stepped_entry,
        of_stepped_exit,
        of_stray,
    ] = samples;
    from_fn(|index| {
        let quantity = Quantity(index);
        let bias = match quantity.event() {
            Some(event) => events.get(event.0)?.bias,
            None => Bias::Repeatable,
        };
        let instruction = f64::from(u8::from(bias == Bias::Instructions));
        let in_caller = |samples: &Experiment| {
            Some(median(&samples.caller[quantity])? - median(&of_unprobed.caller[quantity])?)
        };
        // What the callee read, less its own instructions up to its exit probe.
        let inner = |samples: &Experiment, function: CalibrationFunction, exit: CalibrationSite| {
            let length = function.instructions - u64::from(exit.remaining);
            Some(median(&samples.callee[quantity])? - length as f64 * instruction)
        };
        let in_uretprobe = inner(of_uretprobe, by_uretprobe, by_uretprobe.ret())?;
        let in_plain = inner(of_plain, plain, plain.exit(false))?;
        let in_stepped = inner(of_stepped_entry, stepped_entry, stepped_entry.exit(false))?;
        Some(ProbeCosts {
            inner: [in_uretprobe, in_plain],
            outer: [
                in_caller(of_uretprobe)? - in_uretprobe,
                in_caller(of_plain)? - in_plain,
            ],
            stepped_entry: in_stepped - in_plain,
            stepped_other: in_caller(of_stepped_exit)? - in_caller(of_plain)?,
            moved: instruction,
            stray: in_caller(of_stray)?,
            noisy: bias == Bias::Noisy,
        })
    })
}

/// Measures what a probe hit costs on this machine while it reads `events`.
pub fn hit_costs(events: &[Event]) -> Result<HitCosts> {
    let mut counters = Counters::open(events, None)?;
    let mut instance = Instance::reading(&counters, events.len(), Needs::default())?;
    let mut links = Vec::new();
    let costs = calibrate(&mut instance, &mut counters, events, &mut links);
    LinkCloser::default().close(links);
    let costs = costs?[CPU].context("the probes did not read the CPU time")?;
    Ok(costs.per_hit())
}

/// Calls each function, which is probed under its id if it has one, from the probed caller.
fn run<const N: usize>(
    instance: &mut Instance,
    counters: &mut Counters,
    experiments: [(CalibrationFunction, Option<FunctionId>); N],
) -> Result<[Experiment; N]> {
    experiments[0].0.call_nested();
    let mut thread = None;
    instance.maps.rows.for_each(|key, _| {
        thread = thread.or((key.function() == CALLER).then_some(key.thread()));
        Ok(())
    })?;
    let thread = thread.context("a probe on fnpmu's own code did not fire")?;

    let mut samples = from_fn::<_, N, _>(|_| Experiment::default());
    let deadline = Instant::now() + MAX_WAIT;
    for round in 1.. {
        let next_turn = counters.maintain(Instant::now(), &mut vec![&mut instance.maps])?;
        for ((function, child), samples) in experiments.iter().zip(&mut samples) {
            (0..CALLS_PER_ROUND).for_each(|_| function.call_nested());
            let functions = [Some(CALLER), *child].into_iter().flatten();
            for (function, samples) in functions.zip([&mut samples.caller, &mut samples.callee]) {
                let Some(row) = instance.maps.rows.take(RowKey::new(thread, function))? else {
                    continue;
                };
                let sums = Sums::of(&row, &Sums::default());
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
                && samples[0].caller[EventIndex(event).quantity()].len() < ROUNDS / 2
        });
        if !waiting || next_turn > deadline {
            break;
        }
        std::thread::sleep(next_turn.saturating_duration_since(Instant::now()));
    }
    Ok(samples)
}

pub(super) fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::counter::online_cpus;

    /// The first and the last CPU stand for two kinds of core, each with an event of its own.
    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn each_kind_of_core_is_calibrated() {
        let cpus = online_cpus().unwrap();
        let kinds = [cpus[0], cpus[cpus.len() - 1]].map(|cpu| vec![cpu]);
        let events = kinds.clone().map(|kind| {
            let mut event = crate::event::named("cpu-clock").unwrap();
            event.encodings[0].cpus = Some(kind);
            event
        });
        let mut counters = Counters::open(&events, None).unwrap();
        let mut instance = Instance::reading(&counters, events.len(), Needs::default()).unwrap();
        let mut links = Vec::new();
        let costs =
            calibrate_on(&kinds, &mut instance, &mut counters, &events, &mut links).unwrap();
        for index in [0, 1].map(EventIndex) {
            assert!(costs[index.quantity()].unwrap().inner[1] > 0.0);
        }
    }
}
