//! Names that tell functions apart, with no more than that takes.

use std::collections::{BTreeMap, HashMap};

use unicode_width::UnicodeWidthStr;

use crate::text::shorten;

/// Enough of a build-id to know it by.
const BUILD_ID_DIGITS: usize = 8;

/// A function's name, target, object and labels.
type Parts<'a> = (&'a str, &'a str, &'a str, &'a BTreeMap<String, String>);

pub struct DistinctName<'a> {
    function: &'a str,
    place: String,
}

/// Functions of one name get their target and object where those differ, and all their labels.
pub fn distinct_names<'a>(
    functions: impl Iterator<Item = Parts<'a>> + Clone,
) -> Vec<DistinctName<'a>> {
    let mut namesakes = HashMap::<&str, ([&str; 2], [bool; 2])>::new();
    for (function, target, object, _) in functions.clone() {
        let (first, differs) =
            (namesakes.entry(function)).or_insert(([target, object], [false; 2]));
        differs[0] |= first[0] != target;
        differs[1] |= first[1] != object;
    }
    let name = |(function, target, object, labels): Parts<'a>| {
        let (_, differs) = namesakes[function];
        let base_name = object.rsplit('/').next().unwrap_or(object);
        let mut place: Vec<&str> = ([target, base_name].into_iter().zip(differs))
            .filter_map(|(part, differs)| differs.then_some(part))
            .collect();
        place.extend(labels.iter().map(|(label, value)| match &**label {
            "build_id" => value.get(..BUILD_ID_DIGITS).unwrap_or(value),
            _ => value,
        }));
        DistinctName {
            function,
            place: place.join(" "),
        }
    };
    functions.map(name).collect()
}

impl DistinctName<'_> {
    /// Printable, and at most about `width` columns wide.
    pub fn shortened(&self, width: usize) -> String {
        if self.place.is_empty() {
            return shorten(self.function, width);
        }
        let place = shorten(&self.place, width / 2);
        let room = width.saturating_sub(place.width() + 3);
        format!("{} [{place}]", shorten(self.function, room))
    }
}
