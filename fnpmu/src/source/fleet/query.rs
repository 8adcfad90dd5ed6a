//! The PromQL of the fleet view.

use std::time::Duration;

/// A label and the exact value that it must have.
pub type Matcher = (String, String);

/// The series that an instance of a daemon has for one object.
const PLACE: &str = "job, instance, target, object";

/// Builds queries over the series that pass `matchers`.
pub struct Queries<'a> {
    /// These hold for every series.
    pub common: &'a [Matcher],
    /// These hold only for the series of functions.
    pub function: &'a [Matcher],
    pub window: Duration,
    /// The labels that the sums of functions keep.
    pub by: &'static str,
}

impl Queries<'_> {
    /// The growth of a counter of functions over the window.
    pub fn growth(&self, metric: &str) -> String {
        self.summed(&self.increase(metric))
    }

    /// The calls in which each event was counted: a host that lacks it must not dilute its mean.
    pub fn calls_with_event(&self) -> String {
        let [calls, events] =
            ["fnpmu_calls_total", "fnpmu_events_total"].map(|metric| self.increase(metric));
        self.summed(&format!(
            "{calls} + ignoring (event) group_right () 0 * {events}"
        ))
    }

    /// Seconds for which the function was probed, and seconds for which it could have been.
    /// A daemon does not split these, so each build gets those of the whole function.
    pub fn probed_and_watched(&self) -> [String; 2] {
        let [calls, probed] =
            ["fnpmu_calls_total", "fnpmu_probed_seconds_total"].map(|metric| self.increase(metric));
        let each = format!("0 * {calls} + on ({PLACE}, function) group_left () {probed}");
        [
            self.summed(&each),
            self.summed(&format!("0 * ({each}) + {}", self.window.as_secs_f64())),
        ]
    }

    /// A metric that belongs to no function, as it is now.
    pub fn state(&self, metric: &str) -> String {
        selector(metric, self.common.iter())
    }

    /// The growth of a counter that belongs to no function.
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

    /// A series without a `build_id` gets its object's, if that had only one in the window.
    fn summed(&self, series: &str) -> String {
        let builds = format!(
            "last_over_time({}{})",
            self.state("fnpmu_object_info"),
            self.range()
        );
        let only = format!("({builds} and on ({PLACE}) count by ({PLACE}) ({builds}) == 1)");
        let known = format!("({series}) * on ({PLACE}) group_left (build_id) {only}");
        format!(
            "sum by ({}) (({known}) or ignoring (build_id) ({series}))",
            self.by
        )
    }
}

fn selector<'a>(metric: &str, matchers: impl Iterator<Item = &'a Matcher>) -> String {
    // PromQL's strings have all of JSON's escapes, so a name cannot end its string.
    let matchers: Vec<String> = matchers
        .map(|(label, value)| format!("{label}={}", serde_json::Value::from(value.as_str())))
        .collect();
    format!("{metric}{{{}}}", matchers.join(", "))
}

/// Reads `NAME=VALUE`.
pub fn matcher(text: &str) -> Result<Matcher, String> {
    let is_label = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    (text.split_once('=').filter(|(name, _)| is_label(name)))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "give a label's name and its exact value, such as tier=cache".into())
}
