//! What fits where.

use std::ops::Range;

/// Lines that are not rows: title, status, two of headings, message and hints.
pub const FRAME_LINES: usize = 6;

const NARROWEST_TREND: usize = 8;
const WIDEST_TREND: usize = 30;
/// The mark before a name, and the arrow at the right edge that tells of more columns.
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
    /// The sparkline's width, or 0 if it is off the screen.
    pub trend: usize,
}

impl Layout {
    /// Starts at column `first`, or before it if all the rest would fit anyway.
    pub fn new(width: usize, longest_name: usize, columns: &[usize], first: usize) -> Self {
        let width = width.saturating_sub(MARGINS);
        let need = |from: usize, gap: usize| {
            let rest = columns[from..].iter().chain([&NARROWEST_TREND]);
            rest.map(|column| column + gap).sum::<usize>()
        };
        let least_name = longest_name
            .min(width / 4)
            .max(" function ▼".chars().count());
        let gap = if least_name + need(0, 2) <= width {
            2
        } else {
            1
        };
        let name = longest_name
            .min(width.saturating_sub(need(0, gap)))
            .max(least_name);

        let mut room = width.saturating_sub(name);
        let last_first = (0..columns.len()).find(|from| need(*from, gap) <= room);
        let first = first.min(last_first.unwrap_or(columns.len().saturating_sub(1)));
        let mut end = first;
        while end < columns.len() && (end == first || columns[end] + gap <= room) {
            room = room.saturating_sub(columns[end] + gap);
            end += 1;
        }
        let has_trend = end == columns.len() && room >= NARROWEST_TREND + gap;
        let trend = if has_trend {
            (room - gap).min(WIDEST_TREND)
        } else {
            0
        };
        Self {
            name,
            gap,
            columns: first..end,
            trend,
        }
    }
}
