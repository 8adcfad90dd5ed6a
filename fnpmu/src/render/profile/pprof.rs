//! A profile in pprof's format. The messages have the fields of its `profile.proto` that fnpmu fills.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::Profile;
use crate::model::label_name;
use crate::text::printable;

#[derive(Message)]
struct Encoded {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(int64, tag = 9)]
    time_nanos: i64,
    #[prost(int64, tag = 10)]
    duration_nanos: i64,
    #[prost(message, optional, tag = 11)]
    period_type: Option<ValueType>,
    #[prost(int64, tag = 12)]
    period: i64,
    #[prost(uint64, tag = 14)]
    default_sample_type: u64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// From the innermost frame on.
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 5)]
    file: u64,
    /// Keeps pprof from looking for the file, to name its frames.
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
}

/// Numbers each distinct text, from 0 on.
#[derive(Default)]
struct Numbering {
    texts: Vec<String>,
    numbers: HashMap<String, u64>,
}

impl Numbering {
    fn of(&mut self, text: &str) -> u64 {
        if let Some(number) = self.numbers.get(text) {
            return *number;
        }
        self.texts.push(printable(text).into_owned());
        *self
            .numbers
            .entry(text.to_owned())
            .or_insert(self.texts.len() as u64 - 1)
    }
}

impl Profile<'_> {
    /// The profile as pprof's tools read it: a protocol buffer, compressed with gzip.
    pub fn pprof(&self) -> io::Result<Vec<u8>> {
        let (mut strings, mut frames) = (Numbering::default(), Numbering::default());
        strings.of("");
        let quantities = &self.quantities;
        let sample_types = Vec::from_iter(quantities.iter().map(|quantity| ValueType {
            name: strings.of(quantity.name()),
            unit: strings.of(if quantity.is_time() {
                "nanoseconds"
            } else {
                "count"
            }),
        }));
        let samples = Vec::from_iter(self.samples.iter().map(|sample| {
            Sample {
                locations: sample
                    .frames
                    .iter()
                    .rev()
                    .map(|it| 1 + frames.of(it))
                    .collect(),
                values: sample.values.clone(),
                labels: Vec::from_iter(sample.labels.iter().map(|(key, value)| Label {
                    key: strings.of(&label_name(key)),
                    text: strings.of(&value.to_string()),
                })),
            }
        }));
        let location = |id| Location {
            id,
            mapping: 1,
            lines: vec![Line { function: id }],
        };
        let function = |(id, name): (u64, &String)| Function {
            id,
            name: strings.of(name),
        };
        let started: Option<jiff::Timestamp> = self.started.parse().ok();
        let encoded = Encoded {
            locations: (1..=frames.texts.len() as u64).map(location).collect(),
            functions: (1..).zip(&frames.texts).map(function).collect(),
            mappings: vec![Mapping {
                id: 1,
                file: strings.of(self.program),
                has_functions: true,
            }],
            time_nanos: started.map_or(0, |it| it.as_nanosecond() as i64),
            duration_nanos: (self.duration_seconds * 1e9) as i64,
            period_type: sample_types.first().cloned(),
            period: 1,
            default_sample_type: strings.of(quantities[self.leading()].name()),
            sample_types,
            samples,
            strings: strings.texts,
        };
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&encoded.encode_to_vec())?;
        gzip.finish()
    }
}
