//! What a name counts on each design of core, and which event answers a question there.
//!
//! The sources are in Linux's tree. Generic names are mapped by the `*_event_map` and
//! `*_hw_cache_event_ids` tables in arch/x86/events/{intel,amd}/core.c, and by the maps in
//! drivers/perf/arm_pmuv3.c. The codes are the vendors' own, from tools/perf/pmu-events/arch.

use super::design::Design::{self, *};

const INTEL: &[Design] = &[Skylake, Gracemont, Crestmont, OtherIntel];
const ZEN: &[Design] = &[Zen1, Zen2];
const ARM: &[Design] = &[Arm, OlderArm];

const L1_ACCESSES: &str = "accesses to the L1 data cache";
const L1_REFILLS: &str = "refills of the L1 data cache";

#[rustfmt::skip]
const MEANINGS: [(&str, &[Design], &str); 33] = [
    ("cache-references", INTEL, "requests to the last-level cache"),
    ("cache-references", ZEN, "requests to the L2 cache"),
    ("cache-references", ARM, L1_ACCESSES),
    ("cache-misses", INTEL, "misses of the last-level cache, prefetches included"),
    ("cache-misses", ZEN, "misses of the L2 cache"),
    ("cache-misses", ARM, L1_REFILLS),
    ("L1-dcache-loads", INTEL, "loads"),
    ("L1-dcache-loads", &[Zen1, Zen2, Arm], L1_ACCESSES),
    ("L1-dcache-load-misses", &[Skylake], "misses of the L1 data cache"),
    ("L1-dcache-load-misses", ZEN, "requests from the L1 data cache to the L2"),
    ("L1-dcache-load-misses", &[Arm], L1_REFILLS),
    ("LLC-loads", INTEL, "loads that miss the L2 cache"),
    ("LLC-loads", ARM, "reads of the cache that the firmware calls the last"),
    ("LLC-load-misses", INTEL, "loads that miss the last-level cache"),
    ("LLC-load-misses", ARM, "reads that miss the cache that the firmware calls the last"),
    ("dTLB-loads", INTEL, "loads"),
    ("dTLB-loads", ZEN, "misses of the L1 data TLB"),
    ("dTLB-loads", ARM, "accesses to the L1 data TLB"),
    ("dTLB-load-misses", INTEL, "page walks for loads"),
    ("dTLB-load-misses", ZEN, "page walks for loads and stores"),
    ("dTLB-load-misses", ARM, "refills of the L1 data TLB"),
    ("iTLB-loads", &[Skylake, Zen1, Zen2], ITLB_HITS),
    ("iTLB-loads", ARM, "accesses to the L1 instruction TLB"),
    ("iTLB-load-misses", INTEL, "page walks for instructions"),
    ("iTLB-load-misses", ZEN, "page walks for instructions"),
    ("iTLB-load-misses", ARM, "refills of the L1 instruction TLB"),
    (DRAM_LOADS, &[Skylake], "retired loads that miss the L3 cache"),
    (DRAM_LOADS, &[Gracemont, Crestmont], "retired loads that DRAM serves"),
    (DRAM_LOADS, &[Zen2], "lines that memory or a device supplies on demand"),
    (DRAM_LOADS, ARM, "reads that miss the cache that the firmware calls the last"),
    (PAGE_WALKS, INTEL, "page walks for loads"),
    (PAGE_WALKS, ZEN, "page walks for loads and stores"),
    (PAGE_WALKS, ARM, "page walks for loads and stores"),
];
const ITLB_HITS: &str = "misses of the L1 instruction TLB that hit in the L2";

pub const DRAM_LOADS: &str = "dram-loads";
pub const PAGE_WALKS: &str = "page-walks";

/// How one design counts the answer to a question.
pub enum Answer {
    Code(u64),
    Generic(&'static str),
    /// An event that sysfs names only if the core has it.
    InSysfs(&'static str),
}

/// The event that counts [`DRAM_LOADS`] or [`PAGE_WALKS`] on `design`.
pub fn answer(question: &str, design: Design) -> Option<Answer> {
    Some(match (question, design) {
        // MEM_LOAD_RETIRED.L3_MISS. Unlike LLC-load-misses it needs no MSR that a guest lacks.
        (DRAM_LOADS, Skylake) => Answer::Code(0x20d1),
        // MEM_LOAD_UOPS_RETIRED.DRAM_HIT
        (DRAM_LOADS, Gracemont) => Answer::Code(0x80d1),
        // MEM_LOAD_UOPS_MISC_RETIRED.LOCAL_DRAM
        (DRAM_LOADS, Crestmont) => Answer::Code(0x02d4),
        // ls_dmnd_fills_from_sys, which Zen 2 calls ls_refills_from_sys: near and far DRAM.
        (DRAM_LOADS, Zen2) => Answer::Code(0x4843),
        (DRAM_LOADS, Arm | OlderArm) => Answer::InSysfs("ll_cache_miss_rd"),
        (PAGE_WALKS, Arm | OlderArm) => Answer::InSysfs("dtlb_walk"),
        (DRAM_LOADS, _) | (_, Unknown) => return None,
        // DTLB_LOAD_MISSES.WALK_COMPLETED, or the misses of AMD's L2 data TLB.
        _ => Answer::Generic("dTLB-load-misses"),
    })
}

/// What `name` counts on `design`, if that is not the same everywhere.
pub fn meaning(name: &str, design: Design) -> Option<&'static str> {
    let mut rows = MEANINGS.iter();
    let row = rows.find(|(known, designs, _)| *known == name && designs.contains(&design));
    row.map(|(.., meaning)| *meaning)
}

/// Whether an event with this meaning leaves out the misses that its name would include.
pub fn counts_only_hits(meaning: &str) -> bool {
    meaning.contains(ITLB_HITS)
}

/// The events that come closest to `name`, the best first. The last needs no PMU.
pub fn substitutes(name: &str) -> impl Iterator<Item = &'static str> {
    let base = name.split(':').next().unwrap_or(name);
    let is_cache = ["cache", "LLC", "node", "dram", "mem"].map(|part| base.contains(part));
    let near: &[&str] = match (
        base.contains("miss") || base == DRAM_LOADS,
        is_cache.contains(&true),
    ) {
        _ if base.starts_with("iTLB") || base.starts_with("L1-icache") => {
            &["stalled-cycles-frontend"]
        }
        (true, _) if base.starts_with("L1-dcache") => &["L1-dcache-load-misses", "cache-misses"],
        _ if base.contains("TLB") || base == PAGE_WALKS => &[PAGE_WALKS, "dTLB-load-misses"],
        (true, true) => &[
            DRAM_LOADS,
            "cache-misses",
            "LLC-load-misses",
            "L1-dcache-load-misses",
        ],
        (false, true) => &["cache-references", "L1-dcache-loads"],
        _ if base.contains("branch") => &["branch-misses", "branches", "instructions"],
        _ => &[],
    };
    let all = near.iter().chain(&["cycles", "instructions", "cpu-clock"]);
    all.copied().filter(move |other| *other != name)
}
