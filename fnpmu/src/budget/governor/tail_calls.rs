//! Keeps a function's exit probes out of tail callees that it does not really call.
//!
//! A probe on a callee's return taxes all of that callee's callers. Often the tail call is on a path
//! that is never taken, and then a probe on the jump itself measures the same for much less.

use super::Governor;
use crate::budget::{FunctionMeter, Kind, Machine};
use crate::model::Level;

/// The hits on shared returns outnumber the calls when they are this many times as many.
const OUTNUMBERING: u64 = 4;
const LEAST_HITS: u64 = 64;
/// The share of calls that may be cut short before the callees are probed again.
const MOST_CUT: f64 = 0.01;

#[derive(Clone, Copy)]
pub enum TailCallees {
    /// Their returns are probed. This is the function's meter when that began.
    Probed(FunctionMeter),
    /// The function's tail calls are probed instead, since this reading of its meter.
    Spared(FunctionMeter),
    /// Their returns stay probed: the function does call them, or has no other exit probes.
    Needed,
}

impl Governor {
    /// Spares the callees whose hits outnumber the calls, if `is_short` of budget, and probes again
    /// those that have turned out to be called. Returns whether any probe has moved.
    pub(super) fn review_tail_calls(&mut self, is_short: bool, machine: &mut dyn Machine) -> bool {
        let (mut has_changed, mut restored) = (false, Vec::new());
        for (index, (id, function)) in self.functions.iter_mut().enumerate() {
            let (TailCallees::Probed(then) | TailCallees::Spared(then)) = function.tail_callees
            else {
                continue;
            };
            let now = machine.meter(*id);
            let (calls, hits) = (now.begun - then.begun, now.shared_hits - then.shared_hits);
            function.tail_callees = match function.tail_callees {
                TailCallees::Probed(_) if is_short && hits > OUTNUMBERING * calls + LEAST_HITS => {
                    let share = calls as f64 / (calls + hits) as f64;
                    function.scale_exits(share, now, machine.now_ns());
                    TailCallees::Spared(now)
                }
                TailCallees::Spared(_) if (now.cut - then.cut) as f64 > MOST_CUT * calls as f64 => {
                    restored.extend((!function.is_windowed()).then_some(index));
                    TailCallees::Needed
                }
                _ => continue,
            };
            has_changed |= !function.is_windowed();
        }
        if !restored.is_empty() {
            self.try_in_windows(&restored, machine);
        } else if has_changed {
            self.with_probing(|probing| machine.rearrange(probing));
        }
        has_changed
    }

    /// Lowers the functions at these positions, whose callees were spared for being hot, until
    /// windows have shown what their exits cost now.
    fn try_in_windows(&mut self, positions: &[usize], machine: &mut dyn Machine) {
        let (mut demands, mut choice) = (self.demands(machine), self.choice());
        for index in positions {
            let demand = &mut demands.functions[*index];
            (demand.full, demand.rate) = (demand.full + self.accounts.allowance(), 0.0);
            choice.levels[*index] = match demand.kind {
                Kind::Countable => Level::Counted,
                _ => Level::Sampled,
            };
        }
        choice.make_consistent(&demands.functions);
        self.apply(&choice, &demands, None, machine);
    }
}
