//! Sparklines, charts of history and histograms, as text.

use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use super::Body;
use crate::model::Bucket;
use crate::text::units;

const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDEST_BAR: usize = 60;

pub fn peak(values: &[Option<f32>]) -> f32 {
    values.iter().flatten().copied().fold(0.0, f32::max)
}

pub fn sparkline(values: &[Option<f32>]) -> String {
    chart(values, 1).concat()
}

/// Draws `height` lines, scaled from zero to the peak. Zero is `_`, and a gap is blank.
pub fn chart(values: &[Option<f32>], height: usize) -> Vec<String> {
    // The top eighth stays empty, so that neighbouring charts do not merge.
    let (peak, top) = (peak(values), height * 8 - 1);
    let cell = |value: Option<f32>, level: usize| match value {
        Some(0.0) if level == 0 => '_',
        None | Some(0.0) => ' ',
        Some(value) => {
            let eighths = ((value / peak * top as f32).round() as usize).clamp(1, top);
            BLOCKS[eighths.saturating_sub(level * 8).min(8)]
        }
    };
    let line = |level| values.iter().map(|value| cell(*value, level)).collect();
    (0..height).rev().map(line).collect()
}

impl Body<'_> {
    /// Draws at most `most` bars, each labelled by `label`.
    pub fn histogram(
        &mut self,
        buckets: &[Bucket],
        most: usize,
        label: impl Fn(&Bucket) -> String,
    ) {
        let buckets = coarsen(buckets, most);
        let peak = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1);
        for bucket in &buckets {
            let label = format!(" {:>20} {:>11} ", label(bucket), units::count(bucket.count));
            let room = self.width.saturating_sub(label.width() + 1).min(WIDEST_BAR);
            let bar = bar(bucket.count as f64 / peak as f64 * room as f64);
            self.lines
                .push(Span::raw(label) + Span::styled(bar, self.theme.chart));
        }
    }
}

/// Joins buckets into whole powers of two, then of four and so on, until few enough remain.
fn coarsen(buckets: &[Bucket], most: usize) -> Vec<Bucket> {
    let mut joined = buckets.to_vec();
    for octaves in 1..=u64::BITS {
        if joined.len() <= most {
            break;
        }
        let group = |bucket: &Bucket| bucket.from.max(1).ilog2() / octaves;
        let join = |run: &[Bucket]| Bucket {
            from: run[0].from,
            to: run[run.len() - 1].to,
            count: run.iter().fold(0, |sum, it| it.count.saturating_add(sum)),
        };
        let runs = buckets.chunk_by(|a, b| group(a) == group(b));
        joined = runs.map(join).collect();
    }
    joined
}

/// Draws a bar, which is never empty, so that a rare slow call still shows.
fn bar(columns: f64) -> String {
    let eighths = ((columns * 8.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
