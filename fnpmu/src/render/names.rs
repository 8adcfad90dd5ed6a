//! Display names that tell functions apart, and are no longer than that takes.

use std::collections::{HashMap, HashSet};

use unicode_width::UnicodeWidthStr;

use crate::model::{FunctionKey, SplitBy, file_name};
use crate::text::shorten;

/// How many digits of a build-id are shown.
pub const BUILD_ID_DIGITS: usize = 8;

pub struct DistinctName<'a> {
    function: &'a str,
    origin: String,
}

/// Names each function. Namesakes get their target and object where those differ, and every
/// function gets its labels.
pub fn distinct_names<'a>(
    keys: impl Iterator<Item = FunctionKey<'a>> + Clone,
) -> Vec<DistinctName<'a>> {
    let mut first = HashMap::new();
    let (mut with_target, mut with_object) = (HashSet::new(), HashSet::new());
    for key in keys.clone() {
        let first = first.entry(key.function).or_insert(key);
        with_target.extend((first.target != key.target).then_some(key.function));
        with_object.extend((first.object != key.object).then_some(key.function));
    }
    let name = |key: FunctionKey<'a>| {
        let function = key.function;
        let mut origin = Vec::from_iter(with_target.contains(function).then_some(key.target));
        let file = file_name(key.object);
        origin.extend(with_object.contains(function).then_some(file));
        for (label, value) in key.labels {
            let is_build_id = label == SplitBy::BuildId.into_str();
            let short = value.get(..BUILD_ID_DIGITS).filter(|_| is_build_id);
            origin.push(short.unwrap_or(value));
        }
        let origin = origin.join(" ");
        DistinctName { function, origin }
    };
    keys.map(name).collect()
}

impl DistinctName<'_> {
    /// The name as printable text, at most about `width` columns wide.
    pub fn shortened(&self, width: usize) -> String {
        if self.origin.is_empty() {
            return shorten(self.function, width);
        }
        let origin = shorten(&self.origin, width / 2);
        let room = width.saturating_sub(origin.width() + 3);
        format!("{} [{origin}]", shorten(self.function, room))
    }
}
