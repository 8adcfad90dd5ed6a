//! Many daemons as one, with Prometheus doing the sums.

mod api;
mod query;
mod sums;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use crate::model::{
    EventState, EventStatus, FORMAT, Function, Host, Interval, PatternState, Snapshot, Target,
};
use crate::text::units::counted;
pub use api::Prometheus;
use api::Sample;
use query::Queries;
pub use query::{Matcher, matcher};
use sums::Sums;

const STATUSES: [EventStatus; 6] = [
    EventStatus::Counting,
    EventStatus::Rotating,
    EventStatus::Lost,
    EventStatus::Dead,
    EventStatus::Unsupported,
    EventStatus::Denied,
];

pub struct Fleet {
    pub prometheus: Prometheus,
    /// Only series with these labels count.
    pub matchers: Vec<Matcher>,
    /// What each reading covers.
    pub window: Duration,
}

/// Asks how a function's numbers at one time divide among the hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostQuery {
    function: Vec<Matcher>,
    build_id: Option<String>,
    unix_ns: u64,
}

/// One build of a function on one host.
#[derive(Clone, Debug)]
pub struct HostPart {
    pub instance: String,
    pub function: Function,
}

impl HostQuery {
    pub fn of(function: &Function, interval: &Interval) -> Self {
        Self {
            function: matchers_of(function),
            build_id: function.labels.get("build_id").cloned(),
            unix_ns: interval
                .started_unix_ns
                .saturating_add(interval.duration_ns),
        }
    }

    pub fn is_about(&self, function: &Function) -> bool {
        self.function == matchers_of(function)
            && self.build_id.as_ref() == function.labels.get("build_id")
    }
}

fn matchers_of(function: &Function) -> Vec<Matcher> {
    let Function {
        target,
        object,
        function,
        ..
    } = function;
    [
        ("target", target),
        ("object", object),
        ("function", function),
    ]
    .map(|(label, value)| (label.to_owned(), value.clone()))
    .into()
}

impl Fleet {
    /// The last window as a run of its own, with a function for each build, summed over hosts.
    pub fn read(&self) -> Result<Snapshot> {
        // Prometheus's clock is the one that its samples go by.
        let unix_ns = self.prometheus.now_ns()?;
        let queries = self.queries(&[], "target, object, function, build_id, event, reason");
        let ask = |query: String| self.prometheus.query(&query, unix_ns);
        let processes = queries.state("fnpmu_target_processes");
        let hosts = ask(format!("count(count by (job, instance) ({processes}))"))?;
        let window_ns = self.window.as_nanos() as u64;
        Ok(Snapshot {
            format: FORMAT,
            started_unix_ns: unix_ns.saturating_sub(window_ns),
            elapsed_ns: window_ns,
            host: Host {
                name: counted(
                    hosts.first().map_or(0, |sample| sample.value as u64),
                    "host",
                ),
                ..Host::default()
            },
            events: events(&ask(format!(
                "count by (event, status) ({})",
                queries.state("fnpmu_event_status")
            ))?),
            targets: self.targets(&queries, unix_ns)?,
            functions: (self.functions(&queries, unix_ns)?.into_iter())
                .map(|part| part.function)
                .collect(),
            ..Snapshot::default()
        })
    }

    pub fn hosts(&self, query: &HostQuery) -> Result<Vec<HostPart>> {
        let queries = self.queries(
            &query.function,
            "instance, target, object, function, build_id, event, reason",
        );
        let mut parts = self.functions(&queries, query.unix_ns)?;
        parts.retain(|part| {
            query.build_id.is_none()
                || part.function.labels.get("build_id") == query.build_id.as_ref()
        });
        Ok(parts)
    }

    fn queries<'a>(&'a self, function: &'a [Matcher], by: &'static str) -> Queries<'a> {
        Queries {
            common: &self.matchers,
            function,
            window: self.window,
            by,
        }
    }

    fn targets(&self, queries: &Queries, unix_ns: u64) -> Result<Vec<Target>> {
        let sum = |by: &str, series: String| {
            self.prometheus
                .query(&format!("sum by ({by}) ({series})"), unix_ns)
        };
        let overheads = sum("target", queries.change("fnpmu_overhead_seconds_total"))?;
        let patterns = sum("target, pattern", queries.state("fnpmu_pattern_matches"))?;
        let target = |processes: &Sample| {
            let name = processes.label("target");
            let is_its = |sample: &&Sample| sample.label("target") == name;
            Target {
                name: name.to_owned(),
                processes: processes.value as u64,
                overhead_ns: overheads
                    .iter()
                    .find(is_its)
                    .map(|seconds| (seconds.value * 1e9) as u64),
                patterns: (patterns.iter().filter(is_its))
                    .map(|sample| PatternState {
                        pattern: sample.label("pattern").to_owned(),
                        matches: sample.value as u64,
                    })
                    .collect(),
                ..Target::default()
            }
        };
        Ok(sum("target", queries.state("fnpmu_target_processes"))?
            .iter()
            .map(target)
            .collect())
    }

    fn functions(&self, queries: &Queries, unix_ns: u64) -> Result<Vec<HostPart>> {
        type Store = fn(&mut Sums, &Sample);
        fn event<'a>(sums: &'a mut Sums, sample: &Sample) -> &'a mut sums::EventSums {
            sums.events
                .entry(sample.label("event").to_owned())
                .or_default()
        }
        let growth = |name: &str| queries.growth(&format!("fnpmu_{name}_total"));
        let [probed, watched] = queries.probed_and_watched();
        let readings: [(String, Store); 11] = [
            (growth("calls"), |sums, one| {
                (sums.calls, sums.has_calls) = (one.value, true)
            }),
            (growth("probed_calls"), |sums, one| {
                sums.probed_calls = one.value
            }),
            (probed, |sums, one| sums.probed_seconds = one.value),
            (watched, |sums, one| sums.watched_seconds = one.value),
            (growth("cut_calls"), |sums, one| sums.cut_calls = one.value),
            (growth("wall_seconds"), |sums, one| {
                sums.wall_seconds = Some(one.value)
            }),
            (growth("cpu_seconds"), |sums, one| {
                sums.cpu_seconds = Some(one.value)
            }),
            (queries.calls_with_event(), |sums, one| {
                event(sums, one).calls = one.value
            }),
            (growth("events"), |sums, one| {
                event(sums, one).total = one.value
            }),
            (growth("self_events"), |sums, one| {
                event(sums, one).own = Some(one.value)
            }),
            (growth("dropped_calls"), |sums, one| {
                _ = sums
                    .dropped
                    .insert(one.label("reason").to_owned(), one.value)
            }),
        ];
        let mut all = BTreeMap::<[String; 5], Sums>::new();
        for (query, store) in readings {
            for sample in self.prometheus.query(&query, unix_ns)? {
                let key = ["instance", "target", "object", "function", "build_id"]
                    .map(|label| sample.label(label).to_owned());
                store(all.entry(key).or_default(), &sample);
            }
        }
        share_out(&mut all);
        let part = |([instance, target, object, function, build_id], sums): ([String; 5], Sums)| {
            let build_id = Some(build_id).filter(|id| !id.is_empty());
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
}

/// Drops and cut calls have no build where a host runs several. Its builds share them by calls.
fn share_out(all: &mut BTreeMap<[String; 5], Sums>) {
    let orphans: Vec<_> = all.extract_if(.., |_, sums| !sums.has_calls).collect();
    for (key, orphan) in orphans {
        let builds = all
            .range_mut(key.clone()..)
            .take_while(|(other, _)| other[..4] == key[..4]);
        let builds: Vec<&mut Sums> = builds.map(|(_, sums)| sums).collect();
        let (calls, count): (f64, _) = (builds.iter().map(|sums| sums.calls).sum(), builds.len());
        for sums in builds {
            let share = if calls > 0.0 {
                sums.calls / calls
            } else {
                1.0 / count as f64
            };
            sums.cut_calls += orphan.cut_calls * share;
            for (reason, dropped) in &orphan.dropped {
                *sums.dropped.entry(reason.clone()).or_default() += dropped * share;
            }
        }
    }
}

/// Each event with its worst status. `counts` has the number of hosts in each.
fn events(counts: &[Sample]) -> Vec<EventState> {
    let mut worst = BTreeMap::<&str, (usize, u64)>::new();
    for sample in counts {
        let rank = STATUSES
            .iter()
            .position(|status| status.word() == sample.label("status"));
        let known = worst.entry(sample.label("event")).or_default();
        *known = (*known).max((rank.unwrap_or(0), sample.value as u64));
    }
    let state = |(name, (rank, hosts)): (&str, (usize, u64))| EventState {
        name: name.to_owned(),
        status: STATUSES[rank],
        reason: (rank > 0).then(|| format!("on {}", counted(hosts, "host"))),
    };
    worst.into_iter().map(state).collect()
}
