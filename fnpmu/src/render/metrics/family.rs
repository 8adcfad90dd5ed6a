//! Builds one metric's series as a `prometheus` family, and encodes it.

use std::collections::HashMap;

use itertools::Itertools;
use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, MetricFamily, MetricType};

use super::Subjects;
use super::catalogue::Metric;
use crate::model::Bucket;
use crate::text::printable_lines;

/// Series are encoded in batches of this many. Each owns a copy of its labels, so a whole family
/// of 10,000 functions would take tens of megabytes.
const BATCH: usize = 256;

/// A metric's type. Prometheus would keep only one of two series with equal labels, so such series
/// are merged: by their sum, except for a `MaxGauge`.
#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    /// A gauge whose values add up, such as a number of processes.
    Gauge,
    /// A gauge that keeps the highest value, for a setting, a flag or an `_info` metric.
    MaxGauge,
    Histogram(fn() -> Vec<Bound>),
}

/// An exported bucket, which takes the calls that measured less than `below`.
pub struct Bound {
    below: u64,
    le: f64,
}

impl Bound {
    pub fn new(below: u64, le: f64) -> Self {
        Self { below, le }
    }
}

/// One metric's values for one target, function or group, by the metric's own labels.
pub struct Samples {
    kind: Kind,
    by_labels: HashMap<Vec<(&'static str, String)>, Sample>,
}

struct Sample {
    /// How many samples were added before this one.
    order: usize,
    /// The value, or a histogram's sum.
    value: f64,
    buckets: Vec<Bucket>,
}

impl Samples {
    pub fn new(kind: Kind) -> Self {
        let by_labels = HashMap::new();
        Self { kind, by_labels }
    }

    pub fn add(&mut self, value: f64) {
        self.add_with(&[], value);
    }

    pub fn add_with(&mut self, labels: &[(&'static str, &str)], value: f64) {
        self.add_histogram(labels, value, &[]);
    }

    pub fn add_histogram(&mut self, labels: &[(&'static str, &str)], sum: f64, buckets: &[Bucket]) {
        let escaped = |&(name, value)| (name, printable_lines(value).into_owned());
        let empty = Sample {
            order: self.by_labels.len(),
            value: 0.0,
            buckets: Vec::new(),
        };
        let entry = self.by_labels.entry(labels.iter().map(escaped).collect());
        let sample = entry.or_insert(empty);
        sample.buckets.extend(buckets);
        sample.value = match self.kind {
            Kind::MaxGauge => sample.value.max(sum),
            _ => sample.value + sum,
        };
    }

    /// How many series Prometheus stores for these samples.
    pub fn series(&self) -> usize {
        match self.kind {
            // The three others are `+Inf`, the sum and the count.
            Kind::Histogram(bounds) => self.by_labels.len() * (bounds().len() + 3),
            _ => self.by_labels.len(),
        }
    }
}

/// Appends the series that `metric` has for `subjects` to `text`.
pub(super) fn encode(
    metric: &Metric,
    subjects: &Subjects,
    text: &mut String,
) -> prometheus::Result<()> {
    let mut family = MetricFamily::default();
    family.set_name(metric.name.into());
    family.set_help(metric.help.into());
    family.set_field_type(match metric.kind {
        Kind::Counter => MetricType::COUNTER,
        Kind::Gauge | Kind::MaxGauge => MetricType::GAUGE,
        Kind::Histogram(_) => MetricType::HISTOGRAM,
    });
    let mut samples = Samples::new(metric.kind);
    let mut series = subjects.iter().flat_map(|(shared_labels, alike)| {
        for subject in alike {
            metric.read(subject, &mut samples);
        }
        let merged = samples.by_labels.drain().sorted_by_key(|(_, it)| it.order);
        merged.map(move |sample| (shared_labels, sample))
    });
    // The encoder starts each batch with `# HELP` and `# TYPE`, which a page may have only once.
    let mut repeated_lines = 0;
    loop {
        let slots = family.mut_metric();
        slots.resize_with(BATCH, proto::Metric::default);
        let mut filled = 0;
        for (slot, (shared_labels, (own_labels, sample))) in slots.iter_mut().zip(&mut series) {
            let shared = shared_labels
                .iter()
                .map(|(name, value)| (&**name, &**value));
            let own = own_labels.iter().map(|(name, value)| (*name, &**value));
            set_labels(slot, shared.chain(own));
            sample.set_value(slot, metric.kind);
            filled += 1;
        }
        slots.truncate(filled);
        if filled == 0 {
            return Ok(());
        }
        let batch = TextEncoder.encode_to_string(std::slice::from_ref(&family))?;
        for line in batch.split_inclusive('\n').skip(repeated_lines) {
            // The encoder spells infinity as Rust does, and not as the format asks.
            match line.strip_suffix(" inf\n") {
                Some(series) => text.extend([series, " +Inf\n"]),
                None => text.push_str(line),
            }
        }
        repeated_lines = 2;
    }
}

/// Overwrites the labels of a series from the last batch. Most are unchanged, and keeping those
/// saves a scrape most of its allocations.
fn set_labels<'a>(
    series: &mut proto::Metric,
    labels: impl Iterator<Item = (&'a str, &'a str)> + Clone,
) {
    let mut pairs = series.take_label();
    pairs.resize_with(labels.clone().count(), LabelPair::default);
    for (pair, (name, value)) in pairs.iter_mut().zip(labels) {
        if pair.name() != name {
            pair.set_name(name.into());
        }
        if pair.value() != value {
            pair.set_value(value.into());
        }
    }
    series.set_label(pairs);
}

impl Sample {
    fn set_value(&self, series: &mut proto::Metric, kind: Kind) {
        match kind {
            Kind::Counter => {
                let mut counter = proto::Counter::default();
                counter.set_value(self.value);
                series.set_counter(counter);
            }
            Kind::Gauge | Kind::MaxGauge => {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(self.value);
                series.set_gauge(gauge);
            }
            Kind::Histogram(bounds) => series.set_histogram(self.histogram(&bounds())),
        }
    }

    fn histogram(&self, bounds: &[Bound]) -> proto::Histogram {
        let calls_below = |limit: u64| {
            let buckets = self.buckets.iter().filter(|bucket| bucket.to <= limit);
            buckets.fold(0, |calls, bucket| bucket.count.saturating_add(calls))
        };
        let cumulative = |bound: &Bound| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound.le);
            bucket.set_cumulative_count(calls_below(bound.below));
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(bounds.iter().map(cumulative).collect());
        histogram.set_sample_count(calls_below(u64::MAX));
        histogram.set_sample_sum(self.value);
        histogram
    }
}
