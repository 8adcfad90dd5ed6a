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

/// The time that the longest call has at least, given the `sum` of this many `calls`.
pub fn least_longest(buckets: &[Bucket], calls: u64, sum: u64) -> Option<f64> {
    let (last, others) = buckets.split_last()?;
    let is_same_calls = buckets.iter().map(|it| it.count as f64).sum::<f64>() == calls as f64;
    let in_others: f64 = others.iter().map(|it| it.count as f64 * it.to as f64).sum();
    let mean = (sum as f64 - in_others) / last.count.max(1) as f64;
    Some(mean.min(last.to as f64).max(0.0) * f64::from(u8::from(is_same_calls)))
        .map(|it| it.max(last.from as f64))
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
