//! Arithmetic on histograms, which list only the buckets that are not empty.

use std::collections::BTreeMap;

use super::Bucket;

/// The duration that `share` of the calls stayed under, interpolated within its bucket.
pub fn quantile(buckets: &[Bucket], share: f64) -> Option<f64> {
    let calls: f64 = buckets.iter().map(|bucket| bucket.count as f64).sum();
    let mut rank = calls * share.clamp(0.0, 1.0);
    for bucket in buckets.iter().filter(|bucket| bucket.count > 0) {
        let count = bucket.count as f64;
        if rank <= count {
            // The last bucket has no upper end to interpolate towards.
            let width = match bucket.to {
                u64::MAX => 0,
                to => to.saturating_sub(bucket.from),
            };
            return Some(bucket.from as f64 + width as f64 * rank / count);
        }
        rank -= count;
    }
    None
}

pub fn difference(new: &[Bucket], old: &[Bucket]) -> Vec<Bucket> {
    new.iter()
        .map(|bucket| {
            let before = old
                .binary_search_by_key(&bucket.from, |old| old.from)
                .map_or(0, |index| old[index].count);
            Bucket {
                count: bucket.count.saturating_sub(before),
                ..*bucket
            }
        })
        .filter(|bucket| bucket.count > 0)
        .collect()
}

pub fn sum(first: &[Bucket], second: &[Bucket]) -> Vec<Bucket> {
    let mut merged = BTreeMap::<u64, Bucket>::new();
    for bucket in first.iter().chain(second) {
        merged
            .entry(bucket.from)
            .and_modify(|sum| sum.count = sum.count.saturating_add(bucket.count))
            .or_insert(*bucket);
    }
    merged.into_values().collect()
}
