//! Arithmetic on histograms, which list only the buckets that are not empty.

use itertools::Itertools;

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

/// Applies `operation` to the two counts of each bucket. One that a histogram lacks has 0 there.
pub fn combine(first: &[Bucket], second: &[Bucket], operation: fn(u64, u64) -> u64) -> Vec<Bucket> {
    let pairs = first
        .iter()
        .merge_join_by(second, |a, b| a.from.cmp(&b.from));
    let combined = pairs.map(|pair| {
        let (a, b) = pair.clone().map_any(|a| a.count, |b| b.count).or_default();
        let mut bucket = *pair.into_left();
        bucket.count = operation(a, b);
        bucket
    });
    combined.filter(|bucket| bucket.count > 0).collect()
}
