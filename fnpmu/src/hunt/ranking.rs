//! Sums samples by function, and accounts for the events that belong to none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::naming::{self, Namer};
use super::subject::Subject;
use super::territory::{Site, SiteIndex, Territory};
use crate::binary::{FileOffset, LinkAddress, Object, Symbol};
use crate::kernel::counter::sampler::Sample;
use crate::model::hunt::{Line, Remainder, RemainderKind, Sampled, Sampling};
use crate::plan::Name;

const MOST_LINES: usize = 10;
/// With this share of the events in a file's nameless code, the user is told where names are.
const WORTH_NAMING: f64 = 0.05;

/// Some samples, and the events that they stand for.
#[derive(Clone, Copy, Debug, Default)]
struct Heap {
    samples: u64,
    events: u64,
    in_kernel: u64,
}

impl Heap {
    fn add(&mut self, more: Self) {
        self.samples += more.samples;
        self.events += more.events;
        self.in_kernel += more.in_kernel;
    }
}

/// The samples so far. All but `samples` are in events.
#[derive(Default)]
pub struct Tally {
    pub samples: u64,
    /// By the counters, with what fell between samples.
    pub counted: u64,
    pub lost: u64,
    spots: HashMap<(SiteIndex, FileOffset), Heap>,
    kernel: u64,
    fileless: u64,
    /// Of processes that inherited the sampling and are not selected.
    foreign: u64,
}

impl Tally {
    pub fn add(&mut self, sample: &Sample, territory: &mut Territory) {
        let events = sample.weight;
        if !territory.selects(sample.pid) {
            self.foreign += events;
            return;
        }
        self.samples += 1;
        match (sample.address).and_then(|address| territory.locate(sample.pid, address)) {
            Some(spot) => self.spots.entry(spot).or_default().add(Heap {
                samples: 1,
                events,
                in_kernel: if sample.in_kernel { events } else { 0 },
            }),
            None if sample.in_kernel => self.kernel += events,
            None => self.fileless += events,
        }
    }
}

/// A function with its clones and cold parts, as probes count it.
pub struct Ranked {
    pub name: Name,
    pub object: Arc<Object>,
    /// Of all events.
    pub share: f64,
    symbol: Symbol,
    heap: Heap,
    spots: Vec<(Arc<Object>, LinkAddress, u64)>,
}

/// For each file, the lines from which its sampled code was inlined.
type Callers = HashMap<*const Object, BTreeMap<LinkAddress, String>>;

pub struct Ranking {
    pub subject: Subject,
    /// The most events first.
    pub functions: Vec<Ranked>,
    pub notes: Vec<String>,
    duration: Duration,
    samples: u64,
    events: u64,
    rest: BTreeMap<(RemainderKind, Option<String>), u64>,
    stripped: Vec<Arc<Object>>,
}

impl Ranking {
    pub(super) fn of(subject: Subject, duration: Duration, tally: Tally, sites: Vec<Site>) -> Self {
        let (mut notes, mut namers) = (Vec::new(), Vec::new());
        for Site { path, file, search } in sites {
            let object = file
                .map_err(|error| format!("cannot open {}: {error}", path.display()))
                .and_then(|file| Object::open(file, &path, &search).map_err(|it| it.to_string()));
            let object = object.map_err(|why| notes.push(format!("No names: {why}.")));
            namers.push((
                path.to_string_lossy().into_owned(),
                object.ok().map(Namer::new),
            ));
        }

        let mut functions = BTreeMap::<Name, Ranked>::new();
        let mut rest = BTreeMap::new();
        let mut sampled = tally.kernel + tally.fileless + tally.lost;
        for ((site, offset), heap) in tally.spots {
            sampled += heap.events;
            let (path, namer) = &namers[site.0];
            let found = namer.as_ref().and_then(|namer| {
                let address = namer.object.link_address(offset)?;
                Some((&namer.object, address, namer.symbol_at(address)?))
            });
            let Some((object, address, symbol)) = found else {
                let key = (RemainderKind::Nameless, Some(path.clone()));
                *rest.entry(key).or_default() += heap.events;
                continue;
            };
            let name = Name {
                function: object.display_name(&symbol),
                object: object.label().to_owned(),
            };
            let function = functions.entry(name.clone()).or_insert_with(|| Ranked {
                name,
                object: Arc::clone(object),
                share: 0.0,
                symbol,
                heap: Heap::default(),
                spots: Vec::new(),
            });
            function.heap.add(heap);
            (function.spots).push((Arc::clone(object), address, heap.events));
        }

        let events = sampled.max(tally.counted.saturating_sub(tally.foreign));
        let lacks_names = |path: &String| {
            let nameless = rest.get(&(RemainderKind::Nameless, Some(path.clone())));
            nameless.is_some_and(|part| *part as f64 >= events as f64 * WORTH_NAMING)
        };
        let stripped = (namers.into_iter().filter(|(path, _)| lacks_names(path)))
            .filter_map(|(_, namer)| Some(namer?.object))
            .collect();
        rest.extend([
            ((RemainderKind::Kernel, None), tally.kernel),
            ((RemainderKind::NoFile, None), tally.fileless),
            ((RemainderKind::Lost, None), tally.lost),
            ((RemainderKind::Unsampled, None), events - sampled),
        ]);
        let mut functions: Vec<Ranked> = functions.into_values().collect();
        functions.sort_by_key(|function| Reverse(function.heap.events));
        for function in &mut functions {
            function.share = function.heap.events as f64 / events as f64;
        }
        Self {
            subject,
            functions,
            notes,
            duration,
            samples: tally.samples,
            events,
            rest,
            stripped,
        }
    }

    /// With all but the first `leaders` functions in the remainder.
    pub fn sampling(&self, leaders: usize) -> Sampling {
        let part = |kind, object, functions, events: u64| Remainder {
            kind,
            object,
            functions,
            share: events as f64 / self.events.max(1) as f64,
        };
        let others = self.functions.get(leaders..).unwrap_or_default();
        let in_others = others.iter().map(|function| function.heap.events).sum();
        let count = Some(others.len() as u64);
        let mut remainder = vec![part(RemainderKind::OtherFunctions, None, count, in_others)];
        remainder.extend(
            (self.rest.iter())
                .map(|((kind, path), events)| part(*kind, path.clone(), None, *events)),
        );
        remainder.retain(|part| part.share > 0.0);
        remainder.sort_by(|a, b| b.share.total_cmp(&a.share));
        let hints = self
            .stripped
            .iter()
            .filter_map(|it| it.missing_names_hint());
        Sampling {
            event: self.subject.event.name.clone(),
            fallback: self.subject.stands_in.clone(),
            duration_seconds: self.duration.as_secs_f64(),
            samples: self.samples,
            total: self.events,
            remainder,
            notes: (self.notes.iter().cloned())
                .chain(hints.map(advice))
                .collect(),
        }
    }
}

fn advice(hint: String) -> String {
    match hint.ends_with("DEBUGINFOD_URLS") {
        true => hint + " and fetch it with `fnpmu list`.",
        false => hint + ".",
    }
}

impl Ranked {
    /// `None` if no pattern tells it from other functions.
    pub fn pattern(&self) -> Option<String> {
        naming::pattern(&self.object, &self.name.function, &self.symbol)
    }

    /// Where the samples of each fell. This reads their files' DWARF, which can take seconds.
    pub fn places(functions: &[Self]) -> Vec<Sampled> {
        let spots = || functions.iter().flat_map(|function| &function.spots);
        let mut callers = Callers::new();
        for (object, ..) in spots() {
            callers.entry(Arc::as_ptr(object)).or_insert_with(|| {
                let own = spots().filter(|(other, ..)| Arc::ptr_eq(object, other));
                object.inlined_from(own.map(|(_, address, _)| *address))
            });
        }
        functions.iter().map(|it| it.sampled(&callers)).collect()
    }

    fn sampled(&self, callers: &Callers) -> Sampled {
        let mut places = BTreeMap::<_, u64>::new();
        for (object, address, events) in &self.spots {
            let place = object.instruction_location(*address).unwrap_or_else(|| {
                match object.symbol_at(*address) {
                    Some(at) => format!("{}+{:#x}", object.raw_name(at), address.0 - at.address.0),
                    None => format!("{}:{address}", object.label()),
                }
            });
            // Within a macro, or on one line, the two are the same.
            let caller = callers[&Arc::as_ptr(object)].get(address);
            let caller = caller.filter(|caller| **caller != place).cloned();
            *places.entry((place, caller)).or_default() += events;
        }
        let mut places: Vec<_> = places.into_iter().collect();
        places.sort_by_key(|(_, events)| Reverse(*events));
        let part = |events: u64| events as f64 / self.heap.events as f64;
        let line = |((location, inlined_from), events)| Line {
            location,
            inlined_from,
            share: part(events),
        };
        Sampled {
            samples: self.heap.samples,
            in_kernel: part(self.heap.in_kernel),
            lines: places.into_iter().take(MOST_LINES).map(line).collect(),
        }
    }
}
