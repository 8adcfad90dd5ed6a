//! Finds each function of the old report in the new.

use std::collections::{BTreeMap, HashMap};

use super::Row;

#[derive(Default)]
pub struct Pairing<'a> {
    /// The name to show, the old row and the new.
    pub pairs: Vec<(String, &'a Row, &'a Row)>,
    pub appeared: Vec<String>,
    pub vanished: Vec<String>,
}

type Key = for<'a> fn(&'a Row) -> ([&'a str; 3], Option<&'a BTreeMap<String, String>>);

/// From the strictest to the loosest. Two builds often differ in their path or file name, and two
/// runs in their target's name, so the function's name is enough wherever it leaves no choice.
const KEYS: [Key; 5] = [
    |row| ([&row.function, &row.object, &row.target], Some(&row.labels)),
    |row| {
        (
            [&row.function, file_name(row), &row.target],
            Some(&row.labels),
        )
    },
    |row| ([&row.function, file_name(row), &row.target], None),
    |row| ([&row.function, file_name(row), ""], None),
    |row| ([&row.function, "", ""], None),
];

fn file_name(row: &Row) -> &str {
    row.object.rsplit('/').next().unwrap_or_default()
}

pub fn pair<'a>(old: &[&'a Row], new: &[&'a Row]) -> Pairing<'a> {
    let mut partners = vec![None; old.len()];
    let mut taken = vec![false; new.len()];
    for key in KEYS {
        let mut groups = HashMap::<_, (Vec<usize>, Vec<usize>)>::new();
        for index in (0..old.len()).filter(|index| partners[*index].is_none()) {
            groups.entry(key(old[index])).or_default().0.push(index);
        }
        for index in (0..new.len()).filter(|index| !taken[*index]) {
            groups.entry(key(new[index])).or_default().1.push(index);
        }
        for (was, is) in groups.into_values() {
            if let ([was], [is]) = (&was[..], &is[..]) {
                (partners[*was], taken[*is]) = (Some(new[*is]), true);
            }
        }
    }

    let mut pairing = Pairing::default();
    for ((name, row), partner) in names(old).into_iter().zip(old).zip(partners) {
        match partner {
            Some(partner) => pairing.pairs.push((name, row, partner)),
            None => pairing.vanished.push(name),
        }
    }
    let unpaired = names(new)
        .into_iter()
        .zip(taken)
        .filter(|(_, taken)| !taken);
    pairing.appeared = unpaired.map(|(name, _)| name).collect();
    pairing
}

/// Functions of the same name also get their place.
fn names(rows: &[&Row]) -> Vec<String> {
    let mut counts = HashMap::<&str, usize>::new();
    for row in rows {
        *counts.entry(&row.function).or_default() += 1;
    }
    let one_target = rows.iter().all(|row| row.target == rows[0].target);
    let name = |row: &&Row| {
        if counts[row.function.as_str()] == 1 {
            return row.function.clone();
        }
        let target = Some(row.target.as_str()).filter(|_| !one_target);
        let mut place: Vec<&str> = target.into_iter().chain([file_name(row)]).collect();
        place.extend(row.labels.values().map(String::as_str));
        format!("{} [{}]", row.function, place.join(" "))
    };
    rows.iter().map(name).collect()
}
