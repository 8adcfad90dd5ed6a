//! The PromQL of the fleet view.
//!
//! Series have labels of the user's own, which differ between metrics and change at a reload. So
//! each metric is first reduced to fnpmu's labels, and only then joined with another.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

/// A label and the exact value that it must have.
pub type Matcher = (String, String);

/// The labels that identify a daemon, one of its targets, and an ELF object of that.
const HOST: &str = "job, instance";
const TARGET: &str = "job, instance, target";
const OBJECT: &str = "job, instance, target, object";
/// The further labels of a function's series, beside `build_id`.
const WITHIN_OBJECT: &str = "function, event, reason";

const CALLS: &str = "fnpmu_calls_total";
const PROCESSES: &str = "fnpmu_target_processes";
const DRAINED: &str = "fnpmu_last_drain_timestamp_seconds";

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
        let [calls, events] = [CALLS, metric].map(|metric| self.increase(metric));
        self.summed(&format!(
            "{calls} + ignoring (event) group_right () 0 * {events}"
        ))
    }

    /// Queries the seconds for which a function was probed, and those for which it could have been.
    /// A daemon does not split these by build, so each build gets those of the whole function.
    pub fn probed_and_watched(&self) -> [String; 2] {
        let [calls, probed] =
            [CALLS, "fnpmu_probed_seconds_total"].map(|metric| self.increase(metric));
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
            let gauge = self.of_functions(gauge);
            let labels = format!("{OBJECT}, function{more_labels}");
            let worst = format!("max by ({labels}) (max_over_time({gauge}{}))", self.range());
            let each = format!(
                "0 * {} + on ({labels}) group_left () clamp_max({worst}, {UNBOUNDED})",
                self.increase(counter)
            );
            self.combined("max", &each)
        };
        [
            of(CALLS, "fnpmu_calls_relative_error", ""),
            of(
                "fnpmu_events_total",
                "fnpmu_events_relative_error",
                ", event",
            ),
        ]
    }

    /// Queries each target's sum of a gauge that belongs to no function.
    pub fn state(&self, metric: &str) -> String {
        let each = format!("max by ({TARGET}, pattern) ({})", self.of_targets(metric));
        format!(
            "sum by (target, pattern) ({})",
            self.selected(&each, TARGET)
        )
    }

    /// Queries each target's increase of a counter that belongs to no function.
    pub fn change(&self, metric: &str) -> String {
        let each = format!("increase({}{})", self.of_targets(metric), self.range());
        format!("sum by (target) ({})", self.selected(&each, TARGET))
    }

    /// Queries how many hosts have each event in each status.
    pub fn event_statuses(&self) -> String {
        let each = self.selected(&self.of_targets("fnpmu_event_status"), HOST);
        format!("count by (event, status) ({each})")
    }

    /// Queries what each event counts on the hosts, where CPUs differ in that.
    pub fn event_meanings(&self) -> String {
        let each = self.selected(&self.of_targets("fnpmu_event_info"), HOST);
        format!("count by (event, meaning) ({each})")
    }

    pub fn hosts(&self) -> String {
        self.count_hosts(&self.of_targets(PROCESSES))
    }

    /// Queries how many hosts have enough samples in the window to give an increase.
    pub fn hosts_with_rates(&self) -> String {
        self.count_hosts(&format!(
            "delta({}{})",
            self.of_targets(DRAINED),
            self.range()
        ))
    }

    /// Queries how many hosts had no sample yet a tenth of the way into the window.
    pub fn young_hosts(&self) -> String {
        let (series, age) = (self.of_targets(DRAINED), self.window.as_millis() * 9 / 10);
        self.count_hosts(&format!(
            "({series} unless on ({HOST}) {series} offset {age}ms)"
        ))
    }

    /// Queries about how many seconds lie between the scrapes of the least scraped host.
    pub fn scrape_interval(&self) -> String {
        let each = format!("idelta({}[15m])", self.of_targets(DRAINED));
        format!("max({})", self.selected(&each, HOST))
    }

    fn count_hosts(&self, series: &str) -> String {
        format!("count(count by ({HOST}) ({}))", self.selected(series, HOST))
    }

    /// Keeps those of `series` whose `labels` are those of a target or function with the matchers.
    fn selected(&self, series: &str, labels: &str) -> String {
        let [targets, functions] = [PROCESSES, CALLS].map(|it| exactly(it, self.common.iter()));
        match self.common {
            [] => series.to_owned(),
            _ => format!("{series} and on ({labels}) ({targets} or {functions})"),
        }
    }

    fn of_targets(&self, metric: &str) -> String {
        unless_different(metric, self.common.iter())
    }

    /// The calls decide what is selected. Other series are of use only beside them.
    fn of_functions(&self, metric: &str) -> String {
        let matchers = self.common.iter().chain(self.function);
        match metric {
            CALLS => exactly(metric, matchers),
            _ => unless_different(metric, matchers),
        }
    }

    fn range(&self) -> String {
        format!("[{}ms]", self.window.as_millis())
    }

    fn increase(&self, metric: &str) -> String {
        let grown = |metric| format!("increase({}{})", self.of_functions(metric), self.range());
        let mut series = grown(metric);
        if metric != CALLS && !self.common.is_empty() {
            series += &format!(" and on ({OBJECT}, function) {}", grown(CALLS));
        }
        format!("sum by ({OBJECT}, {WITHIN_OBJECT}, build_id) ({series})")
    }

    fn summed(&self, series: &str) -> String {
        self.combined("sum", series)
    }

    /// Aggregates `series` by `by`. A series without a `build_id` gets that of its object, if the
    /// object had only one build in the window.
    fn combined(&self, operator: &str, series: &str) -> String {
        // A matcher on the build must not hide the object's other builds.
        let matchers = self.common.iter().filter(|(label, _)| label != "build_id");
        let (info, range) = (
            unless_different("fnpmu_object_info", matchers),
            self.range(),
        );
        let builds = format!("max by ({OBJECT}, build_id) (max_over_time({info}{range}))");
        let only = format!("({builds} and on ({OBJECT}) count by ({OBJECT}) ({builds}) == 1)");
        let whole = format!("{operator} by ({OBJECT}, {WITHIN_OBJECT}) ({series})");
        let known = format!("{whole} * on ({OBJECT}) group_left (build_id) {only}");
        let by = self.by;
        format!("{operator} by ({by}) (({known}) or ignoring (build_id) ({series}))")
    }
}

/// Queries the values that the series of targets and functions have for `label`.
pub fn values_of(label: &str) -> String {
    format!("count by ({label}) ({PROCESSES}) or count by ({label}) ({CALLS})")
}

fn exactly<'a>(metric: &str, matchers: impl Iterator<Item = &'a Matcher>) -> String {
    // PromQL's strings have all of JSON's escapes, so a name cannot end its string.
    let quoted = |(label, value): &Matcher| format!("{label}={}", Value::from(value.as_str()));
    format!("{metric}{{{}}}", matchers.map(quoted).join(", "))
}

/// Selects the series that have each matcher's value, or lack its label.
fn unless_different<'a>(metric: &str, matchers: impl Iterator<Item = &'a Matcher>) -> String {
    let literal = |c: char| match r"\.+*?()|[]{}^$".contains(c) {
        true => format!(r"\{c}"),
        false => c.to_string(),
    };
    let quoted = |(label, value): &Matcher| {
        let pattern = String::from_iter(value.chars().map(literal)) + "|";
        format!("{label}=~{}", Value::from(pattern))
    };
    format!("{metric}{{{}}}", matchers.map(quoted).join(", "))
}

/// Parses `NAME=VALUE`.
pub fn matcher(text: &str) -> Result<Matcher, String> {
    let is_label = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    // PromQL, and fnpmu's own messages, put a value in quotes.
    let unquoted = |value: &str| serde_json::from_str(value).unwrap_or(value.to_owned());
    text.split_once('=')
        .filter(|(name, _)| is_label(name))
        .map(|(name, value)| (name.to_owned(), unquoted(value)))
        .ok_or_else(|| "give a label's name and its exact value, such as tier=cache".into())
}
