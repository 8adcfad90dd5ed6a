//! Divides what a drain has found among groups, and frees what their keys no longer need.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{FunctionId, GroupId, MAX_GROUP_ROWS, ValueKey};

use super::{Target, linger_ns};
use crate::collect::drain::MapDump;
use crate::collect::series::Caps;
use crate::model::GroupKey;
use crate::plan::Key;

const CROWDED_NOTE: &str = "The kernel had no room for some of its groups, so (other) may hold calls of \
    groups that are listed: select fewer functions or threads, or raise --max-groups.";

#[derive(Default)]
pub struct Grouping {
    /// Whether a quiet group makes room for a new one. A single report keeps what came first.
    retires: bool,
    /// Whether the kernel has turned a group away since it was last swept, and when that was.
    is_crowded: bool,
    swept_ns: u64,
}

impl Grouping {
    pub fn new(retires: bool) -> Self {
        Self {
            retires,
            ..Self::default()
        }
    }
}

impl Target {
    pub(super) fn is_grouped(&self) -> bool {
        self.series.is_split() || !self.spec.request.keys.by.is_empty()
    }

    /// Deletes those of the `kept` values whose thread or process is missing from `dump`.
    pub(super) fn delete_values(&self, kept: Vec<ValueKey>, dump: &MapDump) -> Result<()> {
        let pids = dump.processes();
        let is_live = |key: &ValueKey| match key.pid {
            0 => dump.has_thread(key.owner),
            pid => pids.contains(&pid),
        };
        let mut ended = kept
            .into_iter()
            .filter(|key| !dump.is_quiet && !is_live(key));
        ended.try_for_each(|key| self.instance.maps.keys.values.remove(key))
    }

    /// Adds the rows of this drain to their groups. It comes before the totals take the drain in.
    pub(super) fn add_to_groups(&mut self, now_ns: u64) -> Result<()> {
        let (maps, by) = (&self.instance.maps, &self.spec.request.keys.by);
        let lacks_rows = maps.shared_state.groups(FunctionId::NONE) >= MAX_GROUP_ROWS;
        let (mut rows, no_values) = (Vec::new(), Arc::new(GroupKey::default()));
        for delta in self.drain.deltas.take().into_iter().flatten() {
            let Some(entry) = self.totals.get_mut(delta.function) else {
                continue;
            };
            let values = match delta.group {
                _ if by.is_empty() => Some(Arc::clone(&no_values)),
                GroupId::NONE => None,
                group => {
                    self.keys
                        .group((delta.function, &entry.name.function), group, &maps.keys)?
                }
            };
            self.grouping.is_crowded |= values.is_none();
            // Otherwise each listed group has its one place in the kernel, and keeps it.
            let may_be_listed = lacks_rows || by.iter().any(Key::names_frames);
            if values.is_none() && may_be_listed && !entry.notes.contains(CROWDED_NOTE) {
                entry.notes.insert(CROWDED_NOTE.into());
            }
            rows.push((values, delta));
        }
        let splits = self
            .spec
            .export
            .split_by
            .iter()
            .map(|by| by.into_str().into());
        let names = by.iter().map(|key| Arc::clone(&key.typed)).chain(splits);
        let caps = Caps {
            groups: if by.is_empty() {
                usize::MAX
            } else {
                self.spec.max_groups
            },
            events: self.layout.events.len(),
            now_ns,
            quiet_since_ns: now_ns.saturating_sub(linger_ns(&self.spec))
                * u64::from(self.grouping.retires),
            other: Arc::new(GroupKey::other(names)),
        };
        let active = rows.iter().map(|(_, delta)| delta.pid).collect();
        let is_live = |pid| self.world.handle(pid).is_some();
        self.series.with_identities(active, is_live, |series| {
            if !rows.is_empty() {
                series.add_to_groups(rows, &mut self.totals, &self.history.builds, &caps);
            }
        });
        Ok(())
    }

    /// Frees the tables of ended processes, and the kernel's groups that are no longer listed.
    pub(super) fn tidy_keys(&mut self, open: &HashSet<GroupId>, now_ns: u64) -> Result<()> {
        self.instance.maps.announce_spaces()?;
        let (maps, linger_ns) = (&self.instance.maps, linger_ns(&self.spec));
        let is_live = |pid| self.world.handle(pid).is_some();
        self.keys
            .tidy(is_live, now_ns.saturating_sub(linger_ns), &maps.keys)?;
        if !self.grouping.is_crowded || now_ns < self.grouping.swept_ns + linger_ns / 4 {
            return Ok(());
        }
        (self.grouping.is_crowded, self.grouping.swept_ns) = (false, now_ns);
        let by = &self.spec.request.keys.by;
        let without_splits = |key: &Arc<GroupKey>| {
            let mut key = GroupKey::clone(key);
            key.0
                .retain(|name, _| by.iter().any(|it| it.typed == *name));
            key
        };
        let all = self.totals.iter_mut();
        let listed: HashMap<_, HashSet<_>> = all
            .map(|(id, it)| (id, it.groups.keys().map(without_splits).collect()))
            .collect();
        let is_listed = |id, key: &GroupKey| listed.get(&id).is_some_and(|it| it.contains(key));
        self.keys.sweep(open, is_listed, maps)
    }
}
