//! Sums samples by function, and accounts for the events that belong to none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::address_spaces::{AddressSpaces, FileIndex, MappedFile};
use super::event::SampledEvent;
use super::pattern::pattern;
use crate::binary::{FileOffset, LinkAddress, Object, Symbol};
use crate::code::Symbolizer;
use crate::kernel::counter::sampler::Sample;
use crate::model::hunt::{Line, Remainder, RemainderKind, Sampled, Sampling};
use crate::plan::Name;

const MAX_LINES: usize = 10;
/// From this share of the events in a file's nameless code, the user is told how to get symbols.
const SHARE_FOR_DEBUG_HINT: f64 = 0.05;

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

/// The sums of the samples so far. Every field but `samples` is an amount of events.
#[derive(Default)]
pub struct SampleTotals {
    pub samples: u64,
    /// The counters' total, which includes the events between samples.
    pub counted: u64,
    pub lost: u64,
    by_offset: HashMap<(FileIndex, FileOffset), SampleSum>,
    kernel: u64,
    fileless: u64,
    /// The events of processes that inherited the sampling and are not selected.
    unselected: u64,
}

impl SampleTotals {
    pub fn add(&mut self, sample: &Sample, spaces: &mut AddressSpaces) {
        let events = sample.weight;
        if !spaces.selects(sample.pid) {
            self.unselected += events;
            return;
        }
        self.samples += 1;
        let locate = |address| spaces.locate(sample.pid, address);
        match sample.address.and_then(locate) {
            Some(key) => self.by_offset.entry(key).or_default().add(SampleSum {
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
pub struct RankedFunction {
    pub name: Name,
    pub object: Arc<Object>,
    /// The function's share of all events.
    pub share: f64,
    symbol: Symbol,
    sum: SampleSum,
    addresses: Vec<SampledAddress>,
}

struct SampledAddress {
    object: Arc<Object>,
    address: LinkAddress,
    events: u64,
}

/// For each file, the lines from which its sampled code was inlined.
type Callers = HashMap<*const Object, BTreeMap<LinkAddress, String>>;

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
    /// The files in which much of the sampled code has no symbol.
    stripped: Vec<Arc<Object>>,
    started_as: BTreeMap<String, String>,
}

impl Ranking {
    pub(super) fn of(
        sampled: SampledEvent,
        duration: Duration,
        totals: SampleTotals,
        files: Vec<MappedFile>,
    ) -> Self {
        let (mut notes, mut symbolizers) = (Vec::new(), Vec::new());
        let mut started_as = BTreeMap::new();
        for MappedFile {
            path,
            file,
            search,
            started_as: name,
        } in files
        {
            let name = name.filter(|name| !path.ends_with(name));
            started_as.extend(name.map(|name| (path.to_string_lossy().into_owned(), name)));
            let object = file
                .map_err(|error| format!("cannot open {}: {error}", path.display()))
                .and_then(|file| Object::open(file, &path, &search).map_err(|it| it.to_string()));
            let object = object.map_err(|why| notes.push(format!("No names: {why}.")));
            let path = path.to_string_lossy().into_owned();
            symbolizers.push((path, object.ok().map(Arc::new).map(Symbolizer::new)));
        }

        let mut functions = BTreeMap::<Name, RankedFunction>::new();
        let mut rest = BTreeMap::new();
        let mut in_samples = totals.kernel + totals.fileless + totals.lost;
        for ((file, offset), sum) in totals.by_offset {
            in_samples += sum.events;
            let (path, symbolizer) = &symbolizers[file.0];
            let found = symbolizer.as_ref().and_then(|symbolizer| {
                let address = symbolizer.object.link_address(offset)?;
                Some((&symbolizer.object, address, symbolizer.symbol_at(address)?))
            });
            let Some((object, address, symbol)) = found else {
                let key = (RemainderKind::Nameless, Some(path.clone()));
                *rest.entry(key).or_default() += sum.events;
                continue;
            };
            let name = Name {
                function: object.display_name(&symbol),
                object: object.label().to_owned(),
            };
            let entry = functions.entry(name.clone());
            let function = entry.or_insert_with(|| RankedFunction {
                name,
                object: Arc::clone(object),
                share: 0.0,
                symbol,
                sum: SampleSum::default(),
                addresses: Vec::new(),
            });
            function.sum.add(sum);
            function.addresses.push(SampledAddress {
                object: Arc::clone(object),
                address,
                events: sum.events,
            });
        }

        let events = in_samples.max(totals.counted.saturating_sub(totals.unselected));
        let lacks_names = |path: &String| {
            let nameless = rest.get(&(RemainderKind::Nameless, Some(path.clone())));
            nameless.is_some_and(|part| *part as f64 >= events as f64 * SHARE_FOR_DEBUG_HINT)
        };
        let stripped = symbolizers
            .into_iter()
            .filter(|(path, _)| lacks_names(path))
            .filter_map(|(_, symbolizer)| Some(symbolizer?.object))
            .collect();
        rest.extend([
            ((RemainderKind::Kernel, None), totals.kernel),
            ((RemainderKind::NoFile, None), totals.fileless),
            ((RemainderKind::Lost, None), totals.lost),
            ((RemainderKind::Unsampled, None), events - in_samples),
        ]);
        let mut functions: Vec<RankedFunction> = functions.into_values().collect();
        functions.sort_by_key(|function| Reverse(function.sum.events));
        for function in &mut functions {
            function.share = function.sum.events as f64 / events as f64;
        }
        Self {
            sampled,
            functions,
            notes,
            duration,
            samples: totals.samples,
            events,
            rest,
            stripped,
            started_as,
        }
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
        let hints = self.stripped.iter();
        let hints = hints.filter_map(|it| it.missing_names_hint().map(advice));
        let hints = hints.chain(self.sampled.gap.clone());
        Sampling {
            event: self.sampled.event.name.clone(),
            fallback: self.sampled.fallback.clone(),
            duration_seconds: self.duration.as_secs_f64(),
            samples: self.samples,
            total: self.events,
            remainder,
            notes: self.notes.iter().cloned().chain(hints).collect(),
            started_as: self.started_as.clone(),
        }
    }
}

/// Ends the sentence of a hint. Sampling downloads nothing, so a download needs `fnpmu list`.
fn advice(hint: String) -> String {
    match hint.ends_with("DEBUGINFOD_URLS") {
        true => hint + " and fetch it with `fnpmu list`.",
        false => hint + ".",
    }
}

impl RankedFunction {
    /// Returns a pattern that selects this function and no other, if there is one.
    pub fn pattern(&self) -> Option<String> {
        pattern(&self.object, &self.name.function, &self.symbol)
    }

    /// Returns where each function's samples fell. This reads DWARF, which can take seconds.
    pub fn source_lines(functions: &[Self]) -> Vec<Sampled> {
        let addresses = || functions.iter().flat_map(|function| &function.addresses);
        let mut callers = Callers::new();
        for SampledAddress { object, .. } in addresses() {
            callers.entry(Arc::as_ptr(object)).or_insert_with(|| {
                let own = addresses().filter(|it| Arc::ptr_eq(object, &it.object));
                object.inlined_from(own.map(|it| it.address))
            });
        }
        functions.iter().map(|it| it.sampled(&callers)).collect()
    }

    fn sampled(&self, callers: &Callers) -> Sampled {
        let mut lines = BTreeMap::<_, u64>::new();
        for sampled in &self.addresses {
            let (object, address) = (&sampled.object, &sampled.address);
            let location = object.instruction_location(*address).unwrap_or_else(|| {
                match object.symbol_at(*address) {
                    Some(at) => format!("{}+{:#x}", object.raw_name(at), address.0 - at.address.0),
                    None => format!("{}:{address}", object.label()),
                }
            });
            // The caller is left out where it is the same line, as within a macro.
            let caller = callers[&Arc::as_ptr(object)].get(address);
            let caller = caller.filter(|caller| **caller != location).cloned();
            *lines.entry((location, caller)).or_default() += sampled.events;
        }
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_by_key(|(_, events)| Reverse(*events));
        let part = |events: u64| events as f64 / self.sum.events as f64;
        let line = |((location, inlined_from), events)| Line {
            location,
            inlined_from,
            share: part(events),
        };
        Sampled {
            samples: self.sum.samples,
            in_kernel: part(self.sum.in_kernel),
            lines: lines.into_iter().take(MAX_LINES).map(line).collect(),
        }
    }
}
