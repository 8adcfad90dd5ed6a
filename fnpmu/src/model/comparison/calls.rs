//! How a function's calls have changed, for each run or for each request.

use super::{Change, Row, Side};
use crate::model::{Quality, Requests};

/// What the sums of a comparison are divided by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Per {
    Run,
    Function(String),
}

/// A count, with its bounds if it has any.
#[derive(Clone, Copy)]
struct Count {
    best: f64,
    range: Option<[f64; 2]>,
}

impl Count {
    fn exactly(count: u64) -> Self {
        Self {
            best: count as f64,
            range: Some([count as f64; 2]),
        }
    }

    fn of_calls(row: &Row) -> Self {
        let calls = Self::exactly(row.readings.all_calls());
        let range = row
            .estimated_calls_range
            .map(|range| range.map(|it| it as f64));
        Self {
            range: range
                .or(calls.range)
                .filter(|_| row.calls_quality != Some(Quality::AtLeast)),
            ..calls
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            best: self.best + other.best,
            range: self
                .range
                .zip(other.range)
                .map(|(a, b)| [a[0] + b[0], a[1] + b[1]]),
        }
    }

    fn over(self, other: Self) -> Self {
        Self {
            best: self.best / other.best,
            range: self
                .range
                .zip(other.range)
                .map(|(a, b)| [a[0] / b[1], a[1] / b[0]]),
        }
    }
}

/// The runs or the requests of one side.
pub(super) struct Divisor<'a> {
    pub function: Option<&'a str>,
    count: Count,
    rows: usize,
}

impl<'a> Divisor<'a> {
    pub fn of(side: &'a Side, per: Option<&Per>) -> Result<Self, String> {
        let Some(Per::Function(typed)) = per else {
            let count = Count::exactly(side.runs.max(1));
            return Ok(Self {
                function: None,
                count,
                rows: 0,
            });
        };
        let called = side.called(&[]);
        let name = Requests::name_among(typed, called.iter().map(|it| it.function.as_str()))?;
        let own = Vec::from_iter(called.into_iter().filter(|it| it.function == name));
        if own
            .iter()
            .any(|it| it.calls_quality == Some(Quality::AtLeast))
        {
            return Err(format!(
                "a report has only a lower bound of the calls of {name:?}: measure for longer, or raise --max-overhead"
            ));
        }
        Ok(Self {
            function: Some(name),
            count: own
                .iter()
                .map(|it| Count::of_calls(it))
                .fold(Count::exactly(0), Count::plus),
            rows: own.len(),
        })
    }

    fn calls_of(&self, row: &Row) -> Count {
        match self.rows == 1 && self.function == Some(&row.function) {
            true => Count::exactly(1),
            false => Count::of_calls(row).over(self.count),
        }
    }
}

impl Change {
    pub(super) fn of_calls(rows: [&Row; 2], divisors: &[Divisor; 2]) -> Self {
        let [old, new] = [0, 1].map(|side| divisors[side].calls_of(rows[side]));
        let ratio = new.over(old);
        Self {
            old: old.best,
            new: new.best,
            uncertain: [old, new].map(|it| it.range != Some([it.best; 2])),
            is_lower_bound: [old, new].map(|it| it.range.is_none()),
            share: ratio.best - 1.0,
            bounds: ratio.range.map(|range| range.map(|it| it - 1.0)),
        }
    }

    /// The change of the sums, given this one of the means and that of the calls.
    pub(super) fn times(self, calls: Self) -> Self {
        if self.old == 0.0 && self.new == 0.0 {
            return self;
        }
        let both = |a: f64, b: f64| (1.0 + a) * (1.0 + b) - 1.0;
        Self {
            old: self.old * calls.old,
            new: self.new * calls.new,
            uncertain: [0, 1].map(|side| self.uncertain[side] || calls.uncertain[side]),
            is_lower_bound: calls.is_lower_bound,
            share: both(self.share, calls.share),
            bounds: (self.bounds.zip(calls.bounds))
                .map(|(a, b)| [both(a[0], b[0]), both(a[1], b[1])]),
        }
    }
}
