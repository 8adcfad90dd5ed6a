//! Finds out whether a process, even an ended one, ran selected code before it was probed.

use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use super::inspect::Found;
use super::{Shared, Target};
use crate::collect::placement::File;
use crate::collect::world::{Due, Event, Mapped, RecentMappings};
use crate::kernel::monotonic_ns;
use crate::process::Selector;

/// How many files are remembered that were gone before their process could be inspected.
const MAX_TRANSIENT_FILES: usize = 1024;

/// An inspection that may have come too late.
pub struct Inspection {
    recent: RecentMappings,
    /// `None` if the process had gone.
    found: Option<Found>,
    has_gap: bool,
    waited_ns: u64,
}

impl Inspection {
    /// Describes an inspection that has just ended, unless it cannot have been late.
    pub fn of(due: Due, recent: RecentMappings, found: Option<Found>) -> Option<Self> {
        Some(Self {
            recent,
            found,
            has_gap: due.has_gap,
            waited_ns: monotonic_ns().saturating_sub(due.since_ns?),
        })
    }
}

impl Target {
    pub(super) fn judge_lateness(&mut self, it: Inspection, shared: &mut Shared) -> Result<()> {
        let has_missed = match &it.found {
            Some(found) => found.has_new_probes,
            None => {
                it.recent.unknown && self.history.has_own_probes && !self.world.shares_all_probes()
            }
        };
        let mut longest = (has_missed || it.has_gap).then_some(it.waited_ns);
        let inspected = it.found.map_or(Vec::new(), |found| found.inodes);
        for mapped in &it.recent.mapped {
            self.apply(Event::FileUsed(mapped.inode));
            let delay_ns = match self.world.file_wide_delay(mapped, monotonic_ns()) {
                Some(delay_ns) => delay_ns,
                None if inspected.contains(&mapped.inode) => None,
                None => (self.may_hold_functions(mapped, shared)?)
                    .then(|| monotonic_ns().saturating_sub(mapped.time_ns)),
            };
            longest = longest.max(delay_ns);
        }
        if let Some(delay_ns) = longest {
            self.history.was_late(delay_ns);
        }
        Ok(())
    }

    /// Whether a file that nothing selected maps any more may hold selected functions.
    fn may_hold_functions(&mut self, mapped: &Mapped, shared: &mut Shared) -> Result<bool> {
        let Mapped { inode, path, .. } = mapped;
        let key = (*inode, path.clone());
        if let Some(known) = self.history.transient_files.get(&key) {
            return Ok(*known);
        }
        let is_ours = path.metadata().is_ok_and(|about| about.ino() == *inode);
        let queries: Vec<_> = self.spec.request.queries().collect();
        let held = if !is_ours {
            queries.iter().any(|it| it.may_apply_to(path))
        } else if let Ok(object) = shared.objects.at_path(path) {
            let mut held = false;
            for (index, query) in queries.iter().enumerate() {
                if query.is_in(&object, self.spec.request.inlined) {
                    self.history.missed_in.insert(index, path.clone());
                    held = true;
                }
            }
            let is_library = !object.is_executable();
            if held && (self.spec.selector == Selector::All || self.spec.file_wide && is_library) {
                // Probe the file now, so that the next process has its probes from the start.
                self.probe_new_file(&File(object), shared)?;
                return Ok(true);
            }
            held
        } else {
            // The file is being written to, and says nothing of what it held.
            let mut queries = queries.iter();
            return Ok(shared.rewrites.in_progress().any(|it| it.number == *inode)
                && queries.any(|it| it.may_apply_to(path)));
        };
        if self.history.transient_files.len() >= MAX_TRANSIENT_FILES {
            self.history.transient_files.clear();
        }
        self.history.transient_files.insert(key, held);
        Ok(held)
    }
}
