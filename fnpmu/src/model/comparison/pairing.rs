//! Finds each function of the old report in the new.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::Row;
use crate::model::{FunctionKey, file_name};

const KEYS: usize = 5;

#[derive(Default)]
pub struct Pairing<'a> {
    pub pairs: Vec<Pair<'a>>,
    pub appeared: Vec<String>,
    pub vanished: Vec<String>,
}

pub struct Pair<'a> {
    /// The name to show.
    pub name: String,
    pub old: &'a Row,
    pub new: &'a Row,
}

/// The keys that rows are matched by, from the strictest to the loosest. Two builds often differ in
/// their path or file name, and two runs in their target's name, so the function's name is enough
/// wherever it leaves no choice.
fn keys(row: &Row) -> [FunctionKey<'_>; KEYS] {
    static NONE: BTreeMap<String, String> = BTreeMap::new();
    let key = |object, target, labels| FunctionKey {
        target,
        object,
        function: &row.function,
        labels,
    };
    let file = file_name(&row.object);
    [
        key(&row.object, &row.target, &row.labels),
        key(file, &row.target, &row.labels),
        key(file, &row.target, &NONE),
        key(file, "", &NONE),
        key("", "", &NONE),
    ]
}

pub fn pair<'a>(old: &[&'a Row], new: &[&'a Row]) -> Pairing<'a> {
    let mut partners = vec![None; old.len()];
    let mut taken = vec![false; new.len()];
    for level in 0..KEYS {
        let mut groups = HashMap::<_, [Vec<usize>; 2]>::new();
        for index in (0..old.len()).filter(|index| partners[*index].is_none()) {
            let [was, _] = groups.entry(keys(old[index])[level]).or_default();
            was.push(index);
        }
        for index in (0..new.len()).filter(|index| !taken[*index]) {
            let [_, is] = groups.entry(keys(new[index])[level]).or_default();
            is.push(index);
        }
        for [was, is] in groups.into_values() {
            if let ([was], [is]) = (&was[..], &is[..]) {
                (partners[*was], taken[*is]) = (Some(new[*is]), true);
            }
        }
    }

    let mut pairing = Pairing::default();
    for ((name, old), partner) in names(old).into_iter().zip(old).zip(partners) {
        match partner {
            Some(new) => pairing.pairs.push(Pair { name, old, new }),
            None => pairing.vanished.push(name),
        }
    }
    let named = names(new).into_iter().zip(taken);
    pairing.appeared = Vec::from_iter(named.filter_map(|(name, taken)| (!taken).then_some(name)));
    pairing
}

/// Names each row. Functions of the same name also get their target, file and labels.
fn names(rows: &[&Row]) -> Vec<String> {
    let counts = rows.iter().counts_by(|row| &row.function);
    let one_target = rows.iter().map(|row| &row.target).all_equal();
    let name = |row: &&Row| {
        if counts[&row.function] == 1 {
            return row.function.clone();
        }
        let target = Some(row.target.as_str()).filter(|_| !one_target);
        let mut origin = Vec::from_iter(target.into_iter().chain([file_name(&row.object)]));
        origin.extend(row.labels.values().map(String::as_str));
        format!("{} [{}]", row.function, origin.join(" "))
    };
    rows.iter().map(name).collect()
}
