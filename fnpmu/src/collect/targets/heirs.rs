//! Takes breakpoints out of the children that were born with them, and are not selected.
//!
//! Such a child would trap at each for nothing. No program runs for it, so nothing would charge that.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Target;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};

/// Most children have exec'd or ended after this long. It also limits how often links are replaced.
const WAIT_NS: u64 = 500_000_000;

#[derive(Default)]
pub struct Heirs {
    /// Each child, and its parent.
    pairs: Vec<(u32, u32)>,
    pub due_ns: Option<u64>,
}

impl Target {
    pub(super) fn watch_for_heir(&mut self, event: &ProcessEvent) {
        // A perf-event uprobe leaves such a child by itself (`uprobe_perf_func` in
        // kernel/trace/trace_uprobe.c).
        if let ProcessEventKind::Forked { parent } = event.kind
            && self.members.contains(parent)
            && !self.members.contains(event.pid)
            && self.instance.has_uprobe_multi()
        {
            self.heirs.pairs.push((event.pid, parent));
            self.heirs.due_ns.get_or_insert(event.time_ns + WAIT_NS);
        }
    }

    pub(super) fn free_heirs(&mut self, now_ns: u64) -> Result<()> {
        if self.heirs.due_ns.take_if(|it| *it <= now_ns).is_none() {
            return Ok(());
        }
        let runs_parents_code = |&(child, parent): &(u32, u32)| {
            let program = self.world.code(parent).and_then(|it| it.set.files.first());
            program.is_some_and(|it| self.members.is_stranger_running(child, it.inode().number))
        };
        let pairs = std::mem::take(&mut self.heirs.pairs).into_iter();
        for parent in BTreeSet::from_iter(pairs.filter(runs_parents_code).map(|it| it.1)) {
            self.probes.send(move |probes| probes.renew(parent));
        }
        self.advance().map(drop)
    }
}
