//! Sums samples by function, and accounts for the events that belong to none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::address_spaces::{AddressSpaces, FileIndex};
use super::code::{Code, Function};
use super::event::SampledEvent;
use super::lines::{SampledAddress, source_lines};
use super::stacks::{Stack, StackCopies};
use crate::binary::{FileOffset, RuntimeAddress, perf_map_advice};
use crate::kernel::counter::sampler::Sample;
use crate::model::hunt::{Caller, Conclusion, Remainder, RemainderKind, Sampled, Sampling};
use crate::model::{CUT, UNKNOWN};
use crate::plan::Name;

const MAX_CALLERS: usize = 10;
/// In a picture, a function with this many stacks has just its own events. The others' are pooled.
const ENOUGH_STACKS: usize = 10;
/// From this share of the events in code without names, the user is told how to get them.
const SHARE_FOR_HINT: f64 = 0.05;

/// Some samples, and the events that they stand for.
#[derive(Clone, Copy, Debug, Default)]
struct SampleSum {
    samples: u64,
    events: u64,
    in_kernel: u64,
}

impl SampleSum {
    fn add(&mut self, more: Self) {
        self.samples += more.samples;
        self.events += more.events;
        self.in_kernel += more.in_kernel;
    }
}

/// The sums of the samples so far. Every number but `samples` is an amount of events.
#[derive(Default)]
pub struct SampleTotals {
    pub samples: u64,
    /// The counters' total, which includes the events between samples.
    pub counted: u64,
    pub lost: u64,
    by_offset: HashMap<(FileIndex, FileOffset), SampleSum>,
    /// By process and address.
    fileless: HashMap<(u32, Option<RuntimeAddress>), SampleSum>,
    /// The events of processes that inherited the sampling and are not selected.
    unselected: u64,
    stacks: StackCopies,
}

impl SampleTotals {
    pub fn add(&mut self, sample: Sample, spaces: &mut AddressSpaces) {
        let events = sample.weight;
        if sample.stack.is_some() {
            return self.stacks.add(sample, spaces);
        } else if !spaces.selects(sample.pid) {
            self.unselected += events;
            return;
        }
        self.samples += 1;
        let locate = |address| spaces.locate(sample.pid, address);
        let sum = match sample.address.and_then(locate) {
            Some(place) => self.by_offset.entry(place).or_default(),
            None => self
                .fileless
                .entry((sample.pid, sample.address))
                .or_default(),
        };
        sum.add(SampleSum {
            samples: 1,
            events,
            in_kernel: if sample.in_kernel { events } else { 0 },
        });
    }
}

pub struct RankedFunction {
    pub function: Arc<Function>,
    /// The function's share of all events.
    pub share: f64,
    sum: SampleSum,
    addresses: Vec<SampledAddress>,
    /// The stacks that end in it.
    stacks: Vec<Stack>,
}

pub struct Ranking {
    pub sampled: SampledEvent,
    /// Sorted so that the function with the most events is first.
    pub functions: Vec<RankedFunction>,
    pub notes: Vec<String>,
    duration: Duration,
    samples: u64,
    events: u64,
    /// The events outside any function, by kind and, for nameless code, by file.
    rest: BTreeMap<(RemainderKind, Option<String>), u64>,
    /// The stacks that end in a function in which no other sample fell.
    stray_stacks: Vec<Stack>,
    started_as: BTreeMap<String, String>,
}

impl Ranking {
    pub(super) fn of(
        sampled: SampledEvent,
        duration: Duration,
        totals: SampleTotals,
        spaces: &AddressSpaces,
    ) -> Self {
        let (mut code, mut functions) =
            (Code::new(spaces), BTreeMap::<Name, RankedFunction>::new());
        let (mut rest, mut nameless) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
        let mut add = |function: Arc<Function>, sum, address| {
            let ranked = functions.entry(function.name.clone());
            let ranked = ranked.or_insert_with(|| RankedFunction::new(function));
            ranked.sum.add(sum);
            ranked.addresses.extend::<Option<_>>(address);
        };
        let sums = totals.by_offset.values().chain(totals.fileless.values());
        let in_samples = sums.map(|sum| sum.events).sum::<u64>() + totals.lost;
        let events = in_samples.max(totals.counted.saturating_sub(totals.unselected));
        for (place, sum) in totals.by_offset {
            let found = code.function(place);
            if found.as_ref().is_none_or(|(it, _)| it.is_nameless()) {
                *nameless.entry(place.0).or_default() += sum.events;
            }
            if let Some(((function, address), object)) = found.zip(code.object(place.0)) {
                let events = sum.events;
                add(
                    function,
                    sum,
                    Some(SampledAddress {
                        object,
                        address,
                        events,
                    }),
                );
            } else {
                let path = spaces.files[place.0.0].path.to_string_lossy().into_owned();
                *rest
                    .entry((RemainderKind::Nameless, Some(path)))
                    .or_default() += sum.events;
            }
        }
        for ((pid, address), sum) in totals.fileless {
            if let Some(function) = address.and_then(|address| code.jitted(pid, address)) {
                add(function, sum, None);
            } else {
                *rest.entry((RemainderKind::Kernel, None)).or_default() += sum.in_kernel;
                *rest.entry((RemainderKind::NoFile, None)).or_default() +=
                    sum.events - sum.in_kernel;
            }
        }
        let mut stray_stacks = Vec::new();
        for stack in totals.stacks.unwind(&mut code) {
            let leaf = stack.frames[0]
                .as_ref()
                .and_then(|it| functions.get_mut(&it.name));
            if let Some(leaf) = leaf {
                leaf.stacks.push(stack);
            } else if stack.frames[0].is_some() {
                stray_stacks.push(stack);
            }
        }
        rest.insert((RemainderKind::Lost, None), totals.lost);
        rest.insert((RemainderKind::Unsampled, None), events - in_samples);
        let mut functions: Vec<RankedFunction> = functions.into_values().collect();
        functions.sort_by_key(|function| Reverse(function.sum.events));
        for function in &mut functions {
            function.share = function.sum.events as f64 / events as f64;
        }

        let is_large = |part: &u64| *part as f64 >= events as f64 * SHARE_FOR_HINT;
        let stripped = nameless.into_iter().filter(|(_, part)| is_large(part));
        let hints = stripped.filter_map(|(file, _)| code.object(file)?.missing_names_hint());
        let mut notes = Vec::from_iter(hints.map(advice));
        if !code.has_perf_map() {
            let labels = functions.iter().map(|it| it.function.name.object.as_str());
            let has_jit_code = rest
                .get(&(RemainderKind::NoFile, None))
                .is_some_and(is_large);
            let files = spaces
                .files
                .iter()
                .filter_map(|it| it.path.file_name()?.to_str());
            let flag = labels
                .take(1)
                .chain(files.filter(|_| has_jit_code))
                .find_map(perf_map_advice);
            notes.extend(flag.map(|flag| format!("To see the program's own functions, {flag}.")));
        }
        notes.append(&mut code.notes);
        let started_as = spaces.files.iter().filter_map(|file| {
            let name = file
                .started_as
                .clone()
                .filter(|name| !file.path.ends_with(name))?;
            Some((file.path.to_string_lossy().into_owned(), name))
        });
        Self {
            sampled,
            functions,
            notes,
            duration,
            samples: totals.samples,
            events,
            rest,
            stray_stacks,
            started_as: started_as.collect(),
        }
    }

    /// Chooses the leaders, which come first in `functions`: at most `most` by their shares, and the
    /// function of the conclusion. Returns their number, and the conclusion with its function's rank.
    pub fn conclude(&mut self, most: usize) -> (usize, Option<(Conclusion, usize)>) {
        let leaders = self.functions.len().min(most);
        // Where most is in JIT code without names, no function is the answer.
        let unnamed = self
            .rest
            .get(&(RemainderKind::NoFile, None))
            .copied()
            .unwrap_or(0);
        let Some(first) = self
            .functions
            .first()
            .filter(|it| it.sum.events >= unnamed / 2)
        else {
            return (leaders, None);
        };
        let owners = shares_by(first.stacks.iter(), |stack| Some(&stack.owner()?.name));
        let owner = owners.first().and_then(|(name, part)| {
            let mut owners = first.stacks.iter().filter_map(Stack::owner);
            Some((owners.find(|it| it.name == **name)?, *part))
        });
        let (function, part) = owner
            .filter(|(it, _)| it.name != first.function.name)
            .unwrap_or((&first.function, 1.0));
        let conclusion = Conclusion {
            function: function.name.function.clone(),
            object: function.path(),
            share: first.share * part,
            through: (function.name != first.function.name)
                .then(|| first.function.name.function.clone()),
        };
        let (function, mut ranked) = (Arc::clone(function), self.functions.iter());
        let found = match ranked.position(|it| it.function.name == function.name) {
            Some(rank) if rank < leaders => return (leaders, Some((conclusion, rank))),
            Some(rank) => self.functions.remove(rank),
            None => RankedFunction::new(function),
        };
        self.functions.insert(leaders, found);
        (leaders + 1, Some((conclusion, leaders)))
    }

    /// Summarises the sampling, with all but the first `leaders` functions in the remainder.
    pub fn sampling(&self, leaders: usize) -> Sampling {
        let part = |kind, object, functions, events: u64| Remainder {
            kind,
            object,
            functions,
            share: events as f64 / self.events.max(1) as f64,
        };
        let others = self.functions.get(leaders..).unwrap_or_default();
        let in_others = others.iter().map(|function| function.sum.events).sum();
        let count = Some(others.len() as u64);
        let mut remainder = vec![part(RemainderKind::OtherFunctions, None, count, in_others)];
        for ((kind, path), events) in &self.rest {
            remainder.push(part(*kind, path.clone(), None, *events));
        }
        remainder.retain(|part| part.share > 0.0);
        remainder.sort_by(|a, b| b.share.total_cmp(&a.share));

        Sampling {
            event: self.sampled.event.name.clone(),
            fallback: self.sampled.fallback.clone(),
            duration_seconds: self.duration.as_secs_f64(),
            samples: self.samples,
            total: self.events,
            remainder,
            notes: self
                .notes
                .iter()
                .cloned()
                .chain(self.sampled.gap.clone())
                .collect(),
            started_as: self.started_as.clone(),
            stacks: self.folded(),
        }
    }

    /// The stacks as [`Sampling::stacks`] has them. Their events add up to those of the functions.
    fn folded(&self) -> BTreeMap<String, u64> {
        let name = |it: &Function| it.frame().replace(';', ",");
        let text = |stack: &Stack| {
            let frames = stack
                .frames
                .iter()
                .rev()
                .map(|it| it.as_deref().map_or(UNKNOWN.into(), name));
            Some(
                stack
                    .is_cut
                    .then(|| CUT.into())
                    .into_iter()
                    .chain(frames)
                    .join(";"),
            )
        };
        let mut folded = BTreeMap::new();
        let mut divide = |events: u64, shares: Vec<(String, f64)>| {
            let (mut share_so_far, mut events_so_far) = (0.0, 0);
            for (stack, share) in shares {
                share_so_far += share;
                let so_far = (share_so_far * events as f64).round() as u64;
                *folded.entry(stack).or_default() +=
                    so_far - std::mem::replace(&mut events_so_far, so_far);
            }
        };
        let (large, small): (Vec<_>, Vec<_>) = self
            .functions
            .iter()
            .partition(|it| it.stacks.len() >= ENOUGH_STACKS);
        for function in large {
            divide(function.sum.events, shares_by(function.stacks.iter(), text));
        }
        let pooled = shares_by(
            small
                .iter()
                .flat_map(|it| &it.stacks)
                .chain(&self.stray_stacks),
            text,
        );
        for function in small.iter().filter(|_| pooled.is_empty()) {
            divide(
                function.sum.events,
                vec![(format!("{CUT};{}", name(&function.function)), 1.0)],
            );
        }
        divide(small.iter().map(|it| it.sum.events).sum(), pooled);
        folded.retain(|_, events| *events > 0);
        folded
    }
}

/// Divides `stacks` by `key`, and returns the share of each, the largest first.
fn shares_by<'a, K: Ord>(
    stacks: impl Iterator<Item = &'a Stack>,
    key: impl Fn(&'a Stack) -> Option<K>,
) -> Vec<(K, f64)> {
    let (mut all, mut weights) = (0, BTreeMap::<K, u64>::new());
    for stack in stacks {
        all += stack.weight;
        key(stack)
            .into_iter()
            .for_each(|key| *weights.entry(key).or_default() += stack.weight);
    }
    let sorted = weights
        .into_iter()
        .sorted_by_key(|(_, weight)| Reverse(*weight));
    sorted
        .map(|(key, weight)| (key, weight as f64 / all as f64))
        .collect()
}

/// Ends the sentence of a hint. Sampling downloads nothing, so a download needs `fnpmu list`.
fn advice(hint: String) -> String {
    match hint.contains("DEBUGINFOD_URLS") {
        true => hint + " and fetch it with `fnpmu list`.",
        false => hint + ".",
    }
}

impl RankedFunction {
    fn new(function: Arc<Function>) -> Self {
        Self {
            function,
            share: 0.0,
            sum: SampleSum::default(),
            addresses: Vec::new(),
            stacks: Vec::new(),
        }
    }

    /// Returns where each function's samples fell. This reads DWARF, which can take seconds.
    pub fn sampled(functions: &[Self]) -> Vec<Sampled> {
        let lines = source_lines(&Vec::from_iter(
            functions.iter().map(|it| &it.addresses[..]),
        ));
        let sampled = |(function, lines): (&Self, _)| {
            let callers = shares_by(function.stacks.iter(), |stack| {
                let caller = stack.frames.get(1).and_then(Option::as_ref);
                Some(caller.map_or(UNKNOWN.into(), |it| it.frame()))
            });
            let caller = |(function, share)| Caller { function, share };
            Sampled {
                samples: function.sum.samples,
                in_kernel: function.sum.in_kernel as f64 / function.sum.events.max(1) as f64,
                lines,
                callers: callers.into_iter().take(MAX_CALLERS).map(caller).collect(),
            }
        };
        functions.iter().zip(lines).map(sampled).collect()
    }
}
