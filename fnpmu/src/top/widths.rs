//! Works out how many rows and columns of the function list fit on the screen.

use std::ops::Range;

/// The lines that are not rows: the title, the status, two of headings, the message and the hints.
pub const FRAME_LINES: usize = 6;

/// From this width on, the sparkline stays at the right while the columns scroll.
const WIDTH_FOR_TREND: usize = 70;
const NARROWEST_TREND: usize = 6;
const WIDEST_TREND: usize = 30;
/// The width of the mark before a name, and of the arrow that tells of more columns.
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
pub struct ListWidths {
    pub name: usize,
    pub gap: usize,
    pub columns: Range<usize>,
    /// The sparkline's width, or 0 if there is no room for it.
    pub trend: usize,
}

impl ListWidths {
    /// Fits `columns` from the one at `first`, or from an earlier one if all the rest would fit
    /// anyway.
    pub fn new(width: usize, longest_name: usize, columns: &[usize], first: usize) -> Self {
        let has_trend = usize::from(width >= WIDTH_FOR_TREND);
        let least_trend = has_trend * NARROWEST_TREND.max(width / 16);
        let least_name = longest_name
            .min((width / 4).max(16))
            .max(" function ▼".chars().count());
        let width = width.saturating_sub(MARGINS + least_trend);
        let need = |from: usize, gap| -> usize { columns[from..].iter().map(|it| it + gap).sum() };
        let is_roomy = least_name + need(0, 2) <= width;
        let gap = if is_roomy { 2 } else { 1 };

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
            trend: has_trend * (least_trend + spare).min(WIDEST_TREND),
        }
    }
}
