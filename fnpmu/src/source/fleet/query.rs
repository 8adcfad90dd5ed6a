//! The PromQL of the fleet view.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

/// A label and the exact value that it must have.
pub type Matcher = (String, String);

/// The labels that identify one ELF object of one target of one daemon.
const OBJECT: &str = "job, instance, target, object";

/// Stands for an infinite error, since samples that are not finite are left out of a reply.
pub const UNBOUNDED: f64 = 1e9;

/// Builds the queries of one reading.
pub struct Queries<'a> {
    /// The matchers for every series.
    pub common: &'a [Matcher],
    /// Further matchers for the series that belong to a function.
    pub function: &'a [Matcher],
    pub window: Duration,
    /// The labels that the sums of functions keep.
    pub by: &'static str,
}

impl Queries<'_> {
    /// Queries the increase of a per-function counter over the window, summed by `by`.
    pub fn growth(&self, metric: &str) -> String {
        self.summed(&self.increase(metric))
    }

    /// Queries the calls for which each event has a series of `metric`, so that a host without one
    /// does not dilute the event's mean.
    pub fn calls_with(&self, metric: &str) -> String {
        let [calls, events] = ["fnpmu_calls_total", metric].map(|metric| self.increase(metric));
        self.summed(&format!(
            "{calls} + ignoring (event) group_right () 0 * {events}"
        ))
    }

    /// Queries the seconds for which a function was probed, and those for which it could have been.
    /// A daemon does not split these by build, so each build gets those of the whole function.
    pub fn probed_and_watched(&self) -> [String; 2] {
        let [calls, probed] =
            ["fnpmu_calls_total", "fnpmu_probed_seconds_total"].map(|metric| self.increase(metric));
        let each = format!("0 * {calls} + on ({OBJECT}, function) group_left () {probed}");
        [
            self.summed(&each),
            self.summed(&format!("0 * ({each}) + {}", self.window.as_secs_f64())),
        ]
    }

    /// Queries the largest relative error of calls in the window, and that of each event. Each
    /// build gets those of the whole function.
    pub fn errors(&self) -> [String; 2] {
        let of = |counter: &str, gauge: &str, more_labels: &str| {
            let gauge = selector(gauge, self.common.iter().chain(self.function));
            let labels = format!("{OBJECT}, function{more_labels}");
            let worst = format!("max by ({labels}) (max_over_time({gauge}{}))", self.range());
            let each = format!(
                "0 * {} + on ({labels}) group_left () clamp_max({worst}, {UNBOUNDED})",
                self.increase(counter)
            );
            self.combined("max", &each)
        };
        [
            of("fnpmu_calls_total", "fnpmu_calls_relative_error", ""),
            of(
                "fnpmu_events_total",
                "fnpmu_events_relative_error",
                ", event",
            ),
        ]
    }

    /// Queries the current value of a metric that belongs to no function.
    pub fn state(&self, metric: &str) -> String {
        selector(metric, self.common.iter())
    }

    /// Queries the increase of a counter that belongs to no function.
    pub fn change(&self, metric: &str) -> String {
        format!("increase({}{})", self.state(metric), self.range())
    }

    fn range(&self) -> String {
        format!("[{}ms]", self.window.as_millis())
    }

    fn increase(&self, metric: &str) -> String {
        let series = selector(metric, self.common.iter().chain(self.function));
        format!("increase({series}{})", self.range())
    }

    fn summed(&self, series: &str) -> String {
        self.combined("sum", series)
    }

    /// Aggregates `series` by `by`. A series without a `build_id` gets that of its object, if the
    /// object had only one build in the window.
    fn combined(&self, operator: &str, series: &str) -> String {
        let (info, range) = (self.state("fnpmu_object_info"), self.range());
        let builds = format!("last_over_time({info}{range})");
        let only = format!("({builds} and on ({OBJECT}) count by ({OBJECT}) ({builds}) == 1)");
        let known = format!("({series}) * on ({OBJECT}) group_left (build_id) {only}");
        let by = self.by;
        format!("{operator} by ({by}) (({known}) or ignoring (build_id) ({series}))")
    }
}

fn selector<'a>(metric: &str, matchers: impl Iterator<Item = &'a Matcher>) -> String {
    // PromQL's strings have all of JSON's escapes, so a name cannot end its string.
    let quoted = |(label, value): &Matcher| format!("{label}={}", Value::from(value.as_str()));
    format!("{metric}{{{}}}", matchers.map(quoted).join(", "))
}

/// Parses `NAME=VALUE`.
pub fn matcher(text: &str) -> Result<Matcher, String> {
    let is_label = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    text.split_once('=')
        .filter(|(name, _)| is_label(name))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "give a label's name and its exact value, such as tier=cache".into())
}
