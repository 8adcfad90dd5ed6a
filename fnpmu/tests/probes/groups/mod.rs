//! `--by` and `--show`, on programs that are built without frame pointers.

mod daemon;
mod keys;
mod outputs;
mod postgres;
mod stacks;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::rig::{Process, Program, Report, Row, Stat, compile};

/// The calls of each kind that one thread of `keyed.c` makes.
const ROUNDS: u64 = 50;

fn keyed(flags: &[&str]) -> Program {
    compile(
        "groups/keyed.c",
        &[&["-fomit-frame-pointer"], flags].concat(),
    )
}

fn odd() -> Program {
    compile("groups/odd.c", &[])
}

fn by(functions: &[&str], keys: &[&str]) -> Stat {
    let keys = Vec::from_iter(keys.iter().flat_map(|key| ["--by", key]));
    crate::copies::stat(functions).args(&keys)
}

fn measure(program: &Program, threads: &str, stat: Stat) -> Report {
    stat.until_exit(Process::ready(program, &[threads]))
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(frames) => Vec::from_iter(frames.iter().map(text)).join(";"),
        number => number.to_string(),
    }
}

/// The groups of `row` by their values, which are joined in the order of the keys' names. The
/// groups must add up to the row.
#[track_caller]
fn groups(row: Row<'_>) -> BTreeMap<String, Row<'_>> {
    let all = row.json["groups"].as_array();
    let all = Vec::from_iter(
        all.unwrap_or_else(|| panic!("{row}"))
            .iter()
            .map(|json| Row { json }),
    );
    for field in ["/calls", "/estimated_calls"] {
        let of = |row: &Row| row.json.pointer(field).and_then(Value::as_u64).unwrap();
        assert_eq!(all.iter().map(of).sum::<u64>(), of(&row), "{field}: {row}");
    }
    if row.text("level") == "full" {
        for field in [
            "/wall/total",
            "/events/page-faults/total",
            "/events/page-faults/self",
        ] {
            let of = |row: &Row| row.json.pointer(field).and_then(Value::as_u64).unwrap_or(0);
            assert_eq!(all.iter().map(of).sum::<u64>(), of(&row), "{field}: {row}");
        }
    }
    let name = |group: &Row| {
        Vec::from_iter(group.json["key"].as_object().unwrap().values().map(text)).join(" ")
    };
    all.into_iter().map(|group| (name(&group), group)).collect()
}

#[track_caller]
fn assert_calls(row: Row, expected: &[(&str, u64)]) {
    let found = BTreeMap::from_iter(groups(row).into_iter().map(|(name, it)| (name, it.calls())));
    let expected = BTreeMap::from_iter(
        expected
            .iter()
            .map(|(name, calls)| (name.to_string(), *calls)),
    );
    assert_eq!(found, expected, "{row}");
}

/// Asserts the groups of `row`, each with its calls and the faults of one. The first probe that a
/// process steps over faults on the kernel's page for that.
#[track_caller]
fn assert_faults(row: Row, expected: &[(&str, u64, u64)]) {
    assert_calls(
        row,
        &Vec::from_iter(expected.iter().map(|(name, calls, _)| (*name, *calls))),
    );
    let groups = groups(row);
    let excess = expected.iter().map(|(name, _, each)| {
        let faults = groups[*name].event("page-faults");
        faults
            .total
            .checked_sub(faults.calls * each)
            .unwrap_or_else(|| panic!("{name}: {row}"))
    });
    assert!(excess.sum::<u64>() <= 1, "{row}");
}
