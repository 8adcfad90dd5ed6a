//! Logs what the budget has changed since the last drain, and new kinds of drop.

use std::collections::BTreeMap;

use super::Target;
use crate::budget::BudgetStatus;
use crate::model::Level;
use crate::text::units::counted;

impl Target {
    /// Drops are part of normal work, so they are logged only under `-v`.
    pub(super) fn log_first_drops(&mut self) {
        if !tracing::enabled!(tracing::Level::DEBUG) {
            return;
        }
        for (_, totals) in self.totals.iter_mut() {
            for reason in fnpmu_common::DropReason::ALL {
                let has_dropped = &mut self.history.has_dropped[reason as usize];
                if totals.fresh.dropped[reason as usize] > 0
                    && !std::mem::replace(has_dropped, true)
                {
                    tracing::debug!(
                        "first {} drop, in {:?}",
                        reason.name(),
                        totals.name.function
                    );
                }
            }
        }
    }

    pub(super) fn log_levels(&mut self, before: &BudgetStatus) {
        let mut moved = BTreeMap::<Level, Vec<_>>::new();
        for (id, now) in &self.budget.unseen {
            if now.level != before.unseen.get(id).map_or(Level::Full, |it| it.level) {
                moved.entry(now.level).or_default().push(*id);
            }
        }
        let target = &self.spec.name;
        for (level, ids) in moved {
            let first = ids.iter().min().and_then(|id| self.totals.get_mut(*id));
            let Some(first) = first else { continue };
            let what = match level {
                Level::Full => "measuring every call of",
                Level::Counted => "counting every call, and measuring only in windows, for",
                Level::Sampled => "sampling",
            };
            let names = match ids.len() as u64 - 1 {
                0 => format!("{:?}", first.name.function),
                more => format!(
                    "{:?} and {}",
                    first.name.function,
                    counted(more, "more function")
                ),
            };
            tracing::info!("target {target}: the overhead budget is now {what} {names}");
        }
        match (before.has_windowed_hooks, self.budget.has_windowed_hooks) {
            (false, true) => tracing::info!(
                "target {target}: CPU time and events are now measured only in windows, to stay within the overhead budget"
            ),
            (true, false) => tracing::info!(
                "target {target}: CPU time and events are measured all the time again"
            ),
            _ => {}
        }
    }
}
