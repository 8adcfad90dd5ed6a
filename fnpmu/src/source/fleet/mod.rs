//! Reads a fleet of daemons as one snapshot, from sums that Prometheus computes.

mod api;
mod query;
mod sums;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use strum::VariantArray;

use crate::model::{
    EventState, EventStatus, FORMAT, Function, Host, Interval, PatternState, Snapshot, Target,
};
use crate::text::shorten;
use crate::text::time::format_duration;
use crate::text::units::counted;
pub use api::Prometheus;
use api::{Reading, Sample};
use query::Queries;
pub use query::{Matcher, matcher};
use sums::Sums;

const SHORTEST_WINDOW: Duration = Duration::from_mins(1);
const NO_DAEMON: &str = "The server has no series of fnpmu: check that it scrapes a daemon.";

pub struct Fleet {
    pub prometheus: Prometheus,
    /// Only series with these labels count.
    pub matchers: Vec<Matcher>,
    /// The length of time that each snapshot covers. `None` fits it to the scrapes.
    pub window: Option<Duration>,
}

/// A request for one function's totals on each host, in the window that ends at `unix_ns`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostQuery {
    function: Vec<Matcher>,
    build_id: Option<String>,
    unix_ns: u64,
    window: Duration,
}

/// One build of a function on one host.
#[derive(Clone, Debug)]
pub struct HostPart {
    pub instance: String,
    pub function: Function,
}

/// Identifies one build of a function on one host. The builds of a function sort together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SumsKey {
    /// The instance, target, object and function.
    names: [String; 4],
    build_id: String,
}

impl HostQuery {
    pub fn of(function: &Function, interval: &Interval) -> Self {
        Self {
            function: matchers_of(function),
            build_id: function.labels.get("build_id").cloned(),
            unix_ns: interval.ended_unix_ns(),
            window: Duration::from_nanos(interval.duration_ns),
        }
    }

    pub fn is_about(&self, function: &Function) -> bool {
        self.function == matchers_of(function)
            && self.build_id.as_ref() == function.labels.get("build_id")
    }
}

fn matchers_of(function: &Function) -> Vec<Matcher> {
    [
        ("target", &function.target),
        ("object", &function.object),
        ("function", &function.function),
    ]
    .map(|(label, value)| (label.to_owned(), value.clone()))
    .into()
}

impl Fleet {
    /// Returns the last window as a snapshot. Each build of a function is summed over the hosts.
    pub fn read(&self) -> Result<Snapshot> {
        let reading = &mut self.prometheus.now()?;
        let mut queries = Queries {
            common: &self.matchers,
            function: &[],
            window: self.window.unwrap_or(SHORTEST_WINDOW),
            by: "target, object, function, build_id, event, reason",
        };
        let hosts = reading.number(&queries.hosts())? as u64;
        if hosts == 0 {
            self.explain_no_hosts(reading)?;
        }
        let fitting = window_for(reading.number(&queries.scrape_interval())?);
        queries.window = self.window.unwrap_or(fitting);
        let without_rates =
            hosts.saturating_sub(reading.number(&queries.hosts_with_rates())? as u64);
        if without_rates > 0 {
            let (hosts, window) = (
                counted(without_rates, "host"),
                format_duration(queries.window),
            );
            reading.warnings.insert(format!(
                "The sums leave out {hosts} without two scrapes in the last {window}: wait, or \
                 give a longer --window."
            ));
        }
        let young = reading.number(&queries.young_hosts())? as u64;
        if young > without_rates {
            reading.warnings.insert(format!(
                "{} came after the window began, and rates are means over all of it: give a \
                 shorter --window.",
                counted(young, "host")
            ));
        }
        let parts = functions(&queries, reading)?;
        let statuses = reading.query(&queries.event_statuses())?;
        let meanings = reading.query(&queries.event_meanings())?;
        reading.warnings.extend(unlike_events(&meanings));
        let (unix_ns, window_ns) = (reading.unix_ns, queries.window.as_nanos() as u64);
        Ok(Snapshot {
            format: FORMAT,
            started_unix_ns: unix_ns.saturating_sub(window_ns),
            elapsed_ns: window_ns,
            host: Host {
                name: counted(hosts, "host"),
                ..Host::default()
            },
            events: events(&statuses),
            targets: targets(&queries, reading)?,
            warnings: reading.warnings.iter().cloned().collect(),
            functions: parts.into_iter().map(|part| part.function).collect(),
            ..Snapshot::default()
        })
    }

    pub fn hosts(&self, query: &HostQuery) -> Result<Vec<HostPart>> {
        let queries = Queries {
            common: &self.matchers,
            function: &query.function,
            window: query.window,
            by: "instance, target, object, function, build_id, event, reason",
        };
        let mut parts = functions(&queries, &mut self.prometheus.at(query.unix_ns))?;
        if let Some(build_id) = &query.build_id {
            parts.retain(|part| part.function.labels["build_id"] == *build_id);
        }
        Ok(parts)
    }

    /// Fails if there are matchers, and otherwise notes that there is no daemon yet.
    fn explain_no_hosts(&self, reading: &mut Reading) -> Result<()> {
        for (label, value) in &self.matchers {
            let found = reading.query(&query::values_of(label))?;
            let values = found.iter().map(|sample| sample.label(label));
            if values.clone().any(|it| it == value) {
                continue;
            }
            let known = values.filter(|it| !it.is_empty()).sorted().take(10);
            let why = match known.map(|it| format!("{:?}", shorten(it, 40))).join(", ") {
                _ if found.is_empty() => NO_DAEMON.to_owned(),
                known if known.is_empty() => format!("No daemon's series has the label {label}."),
                known => format!("Its values are {known}."),
            };
            let warnings = String::from_iter(reading.warnings.iter().map(|it| format!(" {it}")));
            bail!("--label {label}={value:?} matches nothing. {why}{warnings}");
        }
        if !self.matchers.is_empty() {
            bail!("each --label matches something, but nothing has them all");
        }
        reading.warnings.insert(NO_DAEMON.into());
        Ok(())
    }
}

/// Returns the whole minutes that four scrapes take.
fn window_for(scrape_seconds: f64) -> Duration {
    let minutes = (4.0 * scrape_seconds / 60.0).round() as u64;
    Duration::from_mins(minutes.min(60)).max(SHORTEST_WINDOW)
}

fn targets(queries: &Queries, reading: &mut Reading) -> Result<Vec<Target>> {
    let overheads = reading.query(&queries.change("fnpmu_overhead_seconds_total"))?;
    let attaches = reading.query(&queries.change("fnpmu_attach_seconds_total"))?;
    let patterns = reading.query(&queries.state("fnpmu_pattern_matches"))?;
    let processes = reading.query(&queries.state("fnpmu_target_processes"))?;
    let pattern = |sample: &Sample| PatternState {
        pattern: sample.label("pattern").to_owned(),
        matches: sample.value as u64,
    };
    let target = |processes: &Sample| {
        let name = processes.label("target");
        let is_of_target = |sample: &&Sample| sample.label("target") == name;
        let overhead = overheads.iter().find(is_of_target);
        let attach = attaches.iter().find(is_of_target);
        Target {
            name: name.to_owned(),
            processes: processes.value as u64,
            overhead_ns: overhead.map(|seconds| (seconds.value * 1e9) as u64),
            attach_ns: attach.map_or(0, |seconds| (seconds.value * 1e9) as u64),
            patterns: patterns.iter().filter(is_of_target).map(pattern).collect(),
            ..Target::default()
        }
    };
    Ok(processes.iter().map(target).collect())
}

fn functions(queries: &Queries, reading: &mut Reading) -> Result<Vec<HostPart>> {
    type Store = fn(&mut Sums, &Sample);
    fn event<'a>(sums: &'a mut Sums, sample: &Sample) -> &'a mut sums::EventSums {
        let name = sample.label("event").to_owned();
        sums.events.entry(name).or_default()
    }
    let growth = |name: &str| queries.growth(&format!("fnpmu_{name}_total"));
    let [probed, watched] = queries.probed_and_watched();
    let [calls_error, events_error] = queries.errors();
    let readings: [(String, Store); 17] = [
        (growth("calls"), |sums, it| {
            (sums.calls, sums.has_calls) = (it.value, true)
        }),
        (growth("probed_calls"), |sums, it| {
            sums.probed_calls = it.value
        }),
        (probed, |sums, it| sums.probed_seconds = it.value),
        (watched, |sums, it| sums.watched_seconds = it.value),
        (growth("cut_calls"), |sums, it| sums.cut_calls = it.value),
        (growth("wall_seconds"), |sums, it| {
            sums.wall_seconds = Some(it.value)
        }),
        (growth("cpu_seconds"), |sums, it| {
            sums.cpu_seconds = Some(it.value)
        }),
        (growth("self_wall_seconds"), |sums, it| {
            sums.self_wall_seconds = it.value
        }),
        (growth("self_cpu_seconds"), |sums, it| {
            sums.self_cpu_seconds = it.value
        }),
        (
            queries.calls_with("fnpmu_self_wall_seconds_total"),
            |sums, it| sums.self_time_calls = it.value,
        ),
        (calls_error, |sums, it| sums.error = Some(it.value)),
        (events_error, |sums, it| event(sums, it).error = it.value),
        (queries.calls_with("fnpmu_self_events_total"), |sums, it| {
            event(sums, it).self_calls = it.value
        }),
        (queries.calls_with("fnpmu_events_total"), |sums, it| {
            event(sums, it).calls = it.value
        }),
        (growth("events"), |sums, it| {
            event(sums, it).total = it.value
        }),
        (growth("self_events"), |sums, it| {
            event(sums, it).own = it.value
        }),
        (growth("dropped_calls"), |sums, it| {
            _ = sums.dropped.insert(it.label("reason").to_owned(), it.value)
        }),
    ];
    let mut all = BTreeMap::<SumsKey, Sums>::new();
    for (query, store) in readings {
        for sample in reading.query(&query)? {
            let label = |name| sample.label(name).to_owned();
            let key = SumsKey {
                names: ["instance", "target", "object", "function"].map(label),
                build_id: label("build_id"),
            };
            store(all.entry(key).or_default(), &sample);
        }
    }
    divide_among_builds(&mut all);
    let part = |(key, sums): (SumsKey, Sums)| {
        let [instance, target, object, function] = key.names;
        let build_id = Some(key.build_id).filter(|id| !id.is_empty());
        let label = build_id.clone().unwrap_or_else(|| "unknown".into());
        let function = sums.into_function(Function {
            path: object.clone(),
            labels: [("build_id".to_owned(), label)].into(),
            target,
            object,
            function,
            build_id,
            ..Function::default()
        });
        HostPart { instance, function }
    };
    Ok(all.into_iter().map(part).collect())
}

/// Divides dropped and cut calls among a function's builds, in proportion to their calls. Those
/// series have no `build_id` where a host runs several builds.
fn divide_among_builds(all: &mut BTreeMap<SumsKey, Sums>) {
    let without_build: Vec<_> = all.extract_if(.., |_, sums| !sums.has_calls).collect();
    for (key, undivided) in without_build {
        let is_build = |(other, sums): (&SumsKey, _)| (other.names == key.names).then_some(sums);
        let builds: Vec<&mut Sums> = all.range_mut(key.clone()..).map_while(is_build).collect();
        let (calls, count): (f64, _) = (builds.iter().map(|sums| sums.calls).sum(), builds.len());
        for sums in builds {
            let share = if calls > 0.0 {
                sums.calls / calls
            } else {
                1.0 / count as f64
            };
            sums.cut_calls += undivided.cut_calls * share;
            for (reason, dropped) in &undivided.dropped {
                *sums.dropped.entry(reason.clone()).or_default() += dropped * share;
            }
        }
    }
}

/// Returns a warning for each event that counts different things on different hosts.
fn unlike_events(meanings: &[Sample]) -> impl Iterator<Item = String> {
    let of_events = meanings.iter().into_group_map_by(|it| it.label("event"));
    let unlike = of_events.into_iter().filter(|(_, all)| all.len() > 1);
    unlike.map(|(event, all)| {
        let all = all.iter().map(|it| it.label("meaning")).sorted().join("; ");
        format!("{event} adds up unlike events ({all}): choose one kind of host with --label.")
    })
}

/// Returns each event with its worst status. `counts` has the number of hosts in each status.
fn events(counts: &[Sample]) -> Vec<EventState> {
    let mut worst = BTreeMap::<&str, (usize, u64)>::new();
    for sample in counts {
        let is_its = |status: &EventStatus| status.word() == sample.label("status");
        let rank = EventStatus::VARIANTS.iter().position(is_its);
        let known = worst.entry(sample.label("event")).or_default();
        *known = (*known).max((rank.unwrap_or(0), sample.value as u64));
    }
    let state = |(name, (rank, hosts)): (&str, (usize, u64))| EventState {
        name: name.to_owned(),
        status: EventStatus::VARIANTS[rank],
        reason: (rank > 0).then(|| format!("on {}", counted(hosts, "host"))),
        ..EventState::default()
    };
    worst.into_iter().map(state).collect()
}
