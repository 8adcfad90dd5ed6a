//! The events that the kernel names on every machine: hardware, cache and software.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

use super::Bias;

// A row's index is its value in the kernel's enum (`perf_hw_id`, `perf_sw_ids` and
// `perf_hw_cache_*` in include/uapi/linux/perf_event.h). A row's first spelling is canonical.

const HARDWARE: [(&[&str], Bias); 10] = [
    (&["cycles", "cpu-cycles"], Bias::Repeatable),
    (&["instructions"], Bias::Instructions),
    (&["cache-references"], Bias::Noisy),
    (&["cache-misses"], Bias::Noisy),
    (&["branches", "branch-instructions"], Bias::Repeatable),
    (&["branch-misses"], Bias::Noisy),
    (&["bus-cycles"], Bias::Repeatable),
    (
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        Bias::Noisy,
    ),
    (
        &["stalled-cycles-backend", "idle-cycles-backend"],
        Bias::Noisy,
    ),
    (&["ref-cycles"], Bias::Repeatable),
];

const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

/// Each cache's spellings, and the indexes of the `OPERATIONS` that it has.
const CACHES: [(&[&str], &[usize]); 7] = [
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], &[0, 1, 2]),
    (&["L1-icache", "l1-i", "l1i", "L1-instruction"], &[0, 2]),
    (&["LLC", "L2"], &[0, 1, 2]),
    (&["dTLB", "d-tlb", "Data-TLB"], &[0, 1, 2]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], &[0]),
    (&["branch", "bpu", "btb", "bpc"], &[0]),
    (&["node"], &[0, 1, 2]),
];

/// Each operation's spellings: the singular, the plural, then others.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &[
        "prefetch",
        "prefetches",
        "speculative-read",
        "speculative-load",
    ],
];

const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generic {
    pub name: String,
    pub r#type: u32,
    pub config: u64,
    pub bias: Bias,
}

impl Generic {
    pub fn find(name: &str) -> Option<Self> {
        let listed = |names: &[&str], r#type, row, bias| Self {
            name: names[0].to_owned(),
            r#type,
            config: row as u64,
            bias,
        };
        let has_it = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        if let Some(row) = HARDWARE.iter().position(|(names, _)| has_it(names)) {
            let (names, bias) = HARDWARE[row];
            return Some(listed(names, PERF_TYPE_HARDWARE, row, bias));
        }
        let Some(row) = SOFTWARE.iter().position(|names| has_it(names)) else {
            return Self::find_cache(name);
        };
        let names = SOFTWARE[row];
        Some(listed(names, PERF_TYPE_SOFTWARE, row, Bias::Repeatable))
    }

    /// Lists the canonical name of each event.
    pub fn names() -> Vec<String> {
        let mut all = Vec::from(HARDWARE.map(|(names, _)| names[0].to_owned()));
        for (cache, (_, operations)) in CACHES.iter().enumerate() {
            for &operation in *operations {
                all.extend([0, 1].map(|result| Self::cache(cache, operation, result).name));
            }
        }
        all.extend(SOFTWARE.map(|names| names[0].to_owned()));
        all
    }

    pub fn is_software(&self) -> bool {
        self.r#type == PERF_TYPE_SOFTWARE
    }

    fn cache(cache: usize, operation: usize, result: usize) -> Self {
        let (cache_name, spellings) = (CACHES[cache].0[0], OPERATIONS[operation]);
        Self {
            name: match result {
                0 => format!("{cache_name}-{}", spellings[1]),
                _ => format!("{cache_name}-{}-misses", spellings[0]),
            },
            r#type: PERF_TYPE_HW_CACHE,
            config: (cache | operation << 8 | result << 16) as u64,
            bias: Bias::Noisy,
        }
    }

    /// Parses `CACHE[-OPERATION][-RESULT]`, the last two in either order. They default to loads and
    /// accesses.
    fn find_cache(name: &str) -> Option<Self> {
        let (cache, mut rest) = take_word(name, CACHES.map(|(names, _)| names))?;
        let (mut operation, mut result) = (None, None);
        while let Some(text) = rest {
            if let (None, Some((row, after))) = (operation, take_word(text, OPERATIONS)) {
                (operation, rest) = (Some(row), after);
            } else if let (None, Some((row, after))) = (result, take_word(text, RESULTS)) {
                (result, rest) = (Some(row), after);
            } else {
                return None;
            }
        }
        let operation = operation.unwrap_or(0);
        let exists = CACHES[cache].1.contains(&operation);
        exists.then(|| Self::cache(cache, operation, result.unwrap_or(0)))
    }
}

/// Returns the row that spells the start of `text`, and what follows the next dash.
fn take_word<'a, const N: usize>(
    text: &'a str,
    rows: [&[&str]; N],
) -> Option<(usize, Option<&'a str>)> {
    rows.iter().enumerate().find_map(|(row, words)| {
        let after = |word: &&str| match text.split_at_checked(word.len())? {
            (start, _) if !start.eq_ignore_ascii_case(word) => None,
            (_, "") => Some((row, None)),
            (_, rest) => Some((row, Some(rest.strip_prefix('-')?))),
        };
        words.iter().find_map(after)
    })
}

/// Returns the event by which `name` is divided in a derived ratio.
pub fn denominator(name: &str) -> Option<String> {
    let whole = match name {
        "instructions" | "stalled-cycles-frontend" | "stalled-cycles-backend" => "cycles",
        "cache-misses" => "cache-references",
        "branch-misses" => "branches",
        _ => name.strip_suffix("-misses")?,
    };
    Some(Generic::find(whole)?.name)
}
