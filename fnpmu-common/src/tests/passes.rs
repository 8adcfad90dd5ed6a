//! What the manual promises of regions, worked out from when each pass and call began and ended.

use std::array;

use super::machine::Values;
use super::model::{Moment, Span};
use super::script::{FUNCTIONS, MARKER_SET};

pub struct Pass {
    pub entry: Moment,
    /// The marker at which it began.
    pub marker: Option<u32>,
    sp: u64,
    /// The outermost of the passes that it contains, and of those and the calls together.
    passes: Vec<Span>,
    callees: Vec<Span>,
    outlasts_a_call: bool,
    has_recursed: bool,
    /// Its `self` is not exact, and is only known to be at most its total.
    is_rough: bool,
}

/// The open passes of one context, by region, outermost first.
#[derive(Default)]
pub struct Passes {
    open: [Vec<Pass>; (MARKER_SET - FUNCTIONS) as usize],
    /// The highest call that was unwound, until a probe has shown that. Else 0.
    unwound_sp: u64,
}

/// Adds a span that has just ended, in the place of those that it contains.
fn cover(spans: &mut Vec<Span>, span: Span) {
    spans.retain(|earlier| earlier.start_ns < span.start_ns);
    spans.push(span);
}

fn sum(spans: &[Span]) -> Values {
    array::from_fn(|quantity| spans.iter().map(|span| span.values[quantity]).sum())
}

impl Pass {
    /// What its total leaves out, and what its `self` does.
    pub fn deductions(&self) -> (Values, Option<Values>) {
        let callees = match (self.outlasts_a_call, self.has_recursed) {
            _ if self.is_rough => None,
            (true, true) => None,
            (true, false) => Some(Values::default()),
            (false, _) => Some(sum(&self.callees)),
        };
        (sum(&self.passes), callees)
    }
}

impl Passes {
    fn of(&mut self, region: u32) -> &mut Vec<Pass> {
        &mut self.open[(region - FUNCTIONS - 1) as usize]
    }

    pub fn depth(&mut self, region: u32) -> usize {
        self.of(region).len()
    }

    pub fn count(&self) -> usize {
        self.open.iter().flatten().count()
    }

    /// Takes out the passes that FROM at `sp` shows to be over, and returns how many.
    pub fn unwind(&mut self, region: u32, sp: u64) -> usize {
        self.of(region).extract_if(.., |pass| pass.sp <= sp).count()
    }

    pub fn begin(&mut self, region: u32, marker: Option<u32>, sp: u64, entry: Moment) {
        // A known limit: an unwound call that is not below FROM is taken for one that it outlasts.
        let is_rough = self.unwound_sp != 0;
        for outer in self.of(region) {
            outer.has_recursed = true;
            outer.is_rough |= is_rough;
        }
        self.of(region).push(Pass {
            entry,
            marker,
            sp,
            passes: Vec::new(),
            callees: Vec::new(),
            outlasts_a_call: false,
            has_recursed: false,
            is_rough,
        });
    }

    /// The pass that TO ends, and how many inside it were left by early returns.
    pub fn end(&mut self, region: u32, sp: u64, exit: Moment) -> Option<(Pass, usize)> {
        let open = self.of(region);
        let here = open.iter().position(|pass| pass.sp == sp);
        let left = here.map_or(0, |depth| open.drain(depth + 1..).count());
        let pass = open.pop()?;
        for outer in open {
            cover(&mut outer.passes, Span::between(pass.entry, exit));
            cover(&mut outer.callees, Span::between(pass.entry, exit));
        }
        Some((pass, left))
    }

    /// A known limit: `self` can be too low where a region recurses through a probed function.
    pub fn recurse_through_call(&mut self, region: u32, start_ns: u64) {
        for outer in self.of(region) {
            outer.is_rough |= outer.entry.ns < start_ns;
        }
    }

    pub fn complete_call(&mut self, call: Span) {
        for pass in self.open.iter_mut().flatten() {
            if call.start_ns < pass.entry.ns {
                pass.outlasts_a_call = true;
            } else {
                cover(&mut pass.callees, call);
            }
        }
    }

    /// No probe tells whether a pass has outlasted a call that never returns.
    pub fn lose_call(&mut self, sp: u64, start_ns: u64) {
        self.unwound_sp = self.unwound_sp.max(sp);
        for pass in self.open.iter_mut().flatten() {
            pass.is_rough |= start_ns < pass.entry.ns;
        }
    }

    /// A probe shows the calls at `sp` and below to be over.
    pub fn probe(&mut self, sp: u64) {
        if sp >= self.unwound_sp {
            self.unwound_sp = 0;
        }
    }
}
