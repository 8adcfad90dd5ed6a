//! Buckets for a call's wall time: four to each doubling, from 32 ns to about 20 s.

/// As many as keep a row and its `htab_elem` (kernel/bpf/hashtab.c) within a 1 KiB allocation.
pub const BUCKETS: usize = 114;

const UNIT_SHIFT: u32 = 5;

/// Returns the bucket of a time. The last bucket takes everything above its floor.
#[inline(always)]
pub(crate) fn bucket(ns: u64) -> usize {
    let units = ns >> UNIT_SHIFT;
    let shift = (units | 4).ilog2() - 2;
    (u64::from(shift) * 4 + (units >> shift)).min(BUCKETS as u64 - 1) as usize
}

/// The shortest time that falls into `bucket`.
pub const fn bucket_floor_ns(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    let units = if bucket < 4 {
        bucket
    } else {
        (4 + bucket % 4) << (bucket / 4 - 1)
    };
    units << UNIT_SHIFT
}

/// Returns the bucket of an event's count. Each count from 0 to 7 has a bucket of its own.
#[inline(always)]
pub fn count_bucket(count: u64) -> usize {
    bucket(count.min(u64::MAX >> UNIT_SHIFT) << UNIT_SHIFT)
}

pub const fn count_bucket_floor(bucket: usize) -> u64 {
    bucket_floor_ns(bucket) >> UNIT_SHIFT
}
