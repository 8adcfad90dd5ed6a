//! Display names that tell functions apart, and are no longer than that takes.

use std::collections::{HashMap, HashSet};

use unicode_width::UnicodeWidthStr;

use crate::model::{FunctionKey, SplitBy, file_name};
use crate::text::{shorten, shorten_apart};

/// How many digits of a build-id are shown.
pub const BUILD_ID_DIGITS: usize = 8;

/// Names each function in printable text, at most about `width` columns wide. Namesakes get their
/// target and object where those differ, and every function gets its labels.
pub fn distinct_names<'a>(
    keys: impl Iterator<Item = FunctionKey<'a>> + Clone,
    width: usize,
) -> Vec<String> {
    let mut first = HashMap::new();
    let (mut with_target, mut with_object) = (HashSet::new(), HashSet::new());
    for key in keys.clone() {
        let first = first.entry(key.function).or_insert(key);
        with_target.extend((first.target != key.target).then_some(key.function));
        with_object.extend((first.object != key.object).then_some(key.function));
    }
    let short = shorten_apart(&Vec::from_iter(keys.clone().map(|key| key.function)), width);
    let name = |(key, short): (FunctionKey<'a>, String)| {
        let function = key.function;
        let mut origin = Vec::from_iter(with_target.contains(function).then_some(key.target));
        let file = file_name(key.object);
        origin.extend(with_object.contains(function).then_some(file));
        for (label, value) in key.labels {
            let is_build_id = label == SplitBy::BuildId.into_str();
            let short = value.get(..BUILD_ID_DIGITS).filter(|_| is_build_id);
            origin.push(short.unwrap_or(value));
        }
        if origin.is_empty() {
            return short;
        }
        let origin = shorten(&origin.join(" "), width / 2);
        format!(
            "{} [{origin}]",
            shorten(&short, width.saturating_sub(origin.width() + 3))
        )
    };
    keys.zip(short).map(name).collect()
}
