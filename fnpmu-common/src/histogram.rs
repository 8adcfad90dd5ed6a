//! Histogram buckets, four to each doubling: for a call's wall time from 64 ns to about 20 s, and
//! for its count of an event.

/// As many as keep a row and its `htab_elem` (kernel/bpf/hashtab.c) within a 1 KiB allocation.
pub const BUCKETS: usize = 110;
pub const COUNT_BUCKETS: usize = 114;

const UNIT_SHIFT: u32 = 6;

/// Returns the bucket of a time. The last bucket takes everything above its floor.
#[inline(always)]
pub(crate) fn bucket(ns: u64) -> usize {
    count_bucket(ns >> UNIT_SHIFT).min(BUCKETS - 1)
}

/// The shortest time that falls into `bucket`.
pub const fn bucket_floor_ns(bucket: usize) -> u64 {
    count_bucket_floor(bucket) << UNIT_SHIFT
}

/// Returns the bucket of an event's count. Each count from 0 to 7 has a bucket of its own.
#[inline(always)]
pub fn count_bucket(count: u64) -> usize {
    let shift = (count | 4).ilog2() - 2;
    (u64::from(shift) * 4 + (count >> shift)).min(COUNT_BUCKETS as u64 - 1) as usize
}

pub const fn count_bucket_floor(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    if bucket < 4 {
        bucket
    } else {
        (4 + bucket % 4) << (bucket / 4 - 1)
    }
}
