//! Collects series in any order, and writes them family by family.
//!
//! A scrape can hold 100,000 series, so each list of labels is spelled once and then named by a number.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::text::printable_lines;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Counter,
    /// Series with equal labels are summed, as those of counters are.
    Gauge,
    /// A gauge of which the highest among series with equal labels is kept.
    Peak,
    Histogram,
}

pub struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

/// Labels and their values, ready to be written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(u32);

impl Labels {
    pub const NONE: Self = Self(0);
}

/// In the order in which a histogram's lines are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Value,
    /// Its rank, and its `le` label.
    Bucket(u8, Labels),
    Sum,
    Count,
}

type Series = (([Labels; 2], Part), f64);

pub struct Page {
    families: BTreeMap<&'static str, (&'static Metric, Vec<Series>)>,
    spelled: Vec<String>,
    numbers: HashMap<String, Labels>,
    scratch: String,
}

impl Page {
    pub fn new() -> Self {
        Self {
            families: BTreeMap::new(),
            spelled: vec![String::new()],
            numbers: HashMap::new(),
            scratch: String::new(),
        }
    }

    /// `base`, followed by `pairs`.
    pub fn labels<'a>(
        &mut self,
        base: Labels,
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Labels {
        let text = &mut self.scratch;
        text.clone_from(&self.spelled[base.0 as usize]);
        for (name, value) in pairs {
            text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
            for letter in printable_lines(value).chars() {
                match letter {
                    '\\' | '"' => text.extend(['\\', letter]),
                    '\n' => text.push_str("\\n"),
                    _ => text.push(letter),
                }
            }
            text.push('"');
        }
        if let Some(known) = self.numbers.get(text) {
            return *known;
        }
        let labels = Labels(self.spelled.len() as u32);
        self.spelled.push(text.clone());
        self.numbers.insert(text.clone(), labels);
        labels
    }

    pub fn label(&mut self, name: &str, value: &str) -> Labels {
        self.labels(Labels::NONE, [(name, value)])
    }

    pub fn add(&mut self, metric: &'static Metric, labels: Labels, value: f64) {
        self.add_with(metric, [labels, Labels::NONE], value);
    }

    pub fn add_with(&mut self, metric: &'static Metric, labels: [Labels; 2], value: f64) {
        self.add_part(metric, labels, Part::Value, value);
    }

    pub fn add_part(
        &mut self,
        metric: &'static Metric,
        labels: [Labels; 2],
        part: Part,
        value: f64,
    ) {
        let family = self
            .families
            .entry(metric.name)
            .or_insert((metric, Vec::new()));
        family.1.push(((labels, part), value));
    }

    pub fn into_text(self) -> String {
        let mut text = String::new();
        for (&Metric { name, kind, help }, mut series) in self.families.into_values() {
            // Prometheus would keep only one of two series with equal labels.
            series.sort_by_key(|(key, _)| *key);
            series.dedup_by(|later, kept| {
                match kind {
                    _ if later.0 != kept.0 => return false,
                    Kind::Peak => kept.1 = kept.1.max(later.1),
                    _ => kept.1 += later.1,
                }
                true
            });
            let kind = match kind {
                Kind::Counter => "counter",
                Kind::Gauge | Kind::Peak => "gauge",
                Kind::Histogram => "histogram",
            };
            text.extend([
                "# HELP ",
                name,
                " ",
                help,
                "\n# TYPE ",
                name,
                " ",
                kind,
                "\n",
            ]);
            for (([first, second], part), value) in series {
                let (suffix, bound) = match part {
                    Part::Value => ("", Labels::NONE),
                    Part::Bucket(_, bound) => ("_bucket", bound),
                    Part::Sum => ("_sum", Labels::NONE),
                    Part::Count => ("_count", Labels::NONE),
                };
                text.extend([name, suffix]);
                let mut before = "{";
                for labels in [first, second, bound]
                    .into_iter()
                    .filter(|it| *it != Labels::NONE)
                {
                    text.extend([before, &self.spelled[labels.0 as usize]]);
                    before = ",";
                }
                text.push_str(if before == "," { "} " } else { " " });
                // Whole numbers are much quicker to spell, and a string takes any write.
                let _ = match value as u64 {
                    whole if whole as f64 == value => writeln!(text, "{whole}"),
                    _ => writeln!(text, "{value}"),
                };
            }
        }
        text
    }
}
