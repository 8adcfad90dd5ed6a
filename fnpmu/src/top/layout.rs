//! What fits where.

use std::ops::Range;

/// Lines that are not rows: title, status, two of headings, message and hints.
pub const FRAME_LINES: usize = 6;

/// From this width on, the sparkline stays at the right while the columns scroll.
const WIDTH_FOR_TREND: usize = 70;
const NARROWEST_TREND: usize = 6;
const WIDEST_TREND: usize = 30;
/// The mark before a name, and the arrow that tells of more columns.
const MARGINS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Default for Size {
    fn default() -> Self {
        Self {
            width: 80,
            height: 24,
        }
    }
}

impl Size {
    pub fn rows(self) -> usize {
        self.height.saturating_sub(FRAME_LINES).max(1)
    }
}

/// The widths of the function list. Names stay at the left while the other columns scroll.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub name: usize,
    pub gap: usize,
    pub columns: Range<usize>,
    /// The sparkline's width, or 0 if there is no room for it.
    pub trend: usize,
}

impl Layout {
    /// Starts at column `first`, or before it if all the rest would fit anyway.
    pub fn new(width: usize, longest_name: usize, columns: &[usize], first: usize) -> Self {
        let least_trend = if width >= WIDTH_FOR_TREND {
            NARROWEST_TREND.max(width / 16)
        } else {
            0
        };
        let least_name = longest_name
            .min((width / 4).max(16))
            .max(" function ▼".chars().count());
        let width = width.saturating_sub(MARGINS + least_trend);
        let need = |from: usize, gap: usize| {
            columns[from..]
                .iter()
                .map(|column| column + gap)
                .sum::<usize>()
        };
        let gap = if least_name + need(0, 2) <= width {
            2
        } else {
            1
        };

        let mut room = width.saturating_sub(least_name);
        let last_first = (0..columns.len()).find(|from| need(*from, gap) <= room);
        let first = first.min(last_first.unwrap_or(columns.len().saturating_sub(1)));
        let mut end = first;
        while end < columns.len() && (end == first || columns[end] + gap <= room) {
            room = room.saturating_sub(columns[end] + gap);
            end += 1;
        }
        let name = longest_name.clamp(least_name, least_name + room);
        let spare = room - (name - least_name);
        Self {
            name,
            gap,
            columns: first..end,
            trend: if least_trend > 0 {
                (least_trend + spare).min(WIDEST_TREND)
            } else {
                0
            },
        }
    }
}
