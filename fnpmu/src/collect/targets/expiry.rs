//! Ends the series of code that no process has run for a long time, and frees its ids.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fnpmu_common::FunctionId;
use itertools::Itertools;

use super::Target;
use crate::collect::placement::File;
use crate::collect::world::Event;
use crate::model::ObjectBuild;

const CHECK_EVERY: Duration = Duration::from_secs(60);
/// How long a retired id stays unused. By then its probes are detached, however slow that is.
const ID_REUSE_DELAY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Expiry {
    checked_ns: u64,
    functions: MissingSince<FunctionId>,
    builds: MissingSince<ObjectBuild>,
}

/// Since when each thing has been missing at every check.
struct MissingSince<T>(HashMap<T, u64>);

impl<T> Default for MissingSince<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Clone + Eq + Hash> MissingSince<T> {
    fn update(&mut self, missing: impl Iterator<Item = T>, now_ns: u64) {
        let since = |thing: T| (thing.clone(), self.0.get(&thing).copied().unwrap_or(now_ns));
        self.0 = missing.map(since).collect();
    }

    fn began_before(&self, thing: &T, time_ns: u64) -> bool {
        self.0
            .get(thing)
            .is_some_and(|since_ns| *since_ns < time_ns)
    }
}

impl Target {
    /// Retires what has expired. Call it right after a drain, so that nothing is left to count.
    pub(super) fn expire(&mut self, now_ns: u64) -> Result<()> {
        let ago = |time: Duration| now_ns.saturating_sub(time.as_nanos() as u64);
        let expire_after = self.spec.expire_after;
        let every = expire_after.map_or(CHECK_EVERY, |after| CHECK_EVERY.min(after / 4));
        if self.expiry.checked_ns > ago(every) {
            return Ok(());
        }
        let checked_ns = std::mem::replace(&mut self.expiry.checked_ns, now_ns);
        let maps = &mut self.instance.maps;
        let freed = self.totals.free(ago(ID_REUSE_DELAY));
        if !freed.is_empty() {
            self.drain.forget(&freed, maps)?;
            maps.forget_functions(&freed)?;
        }
        let Some(cutoff_ns) = expire_after.map(ago) else {
            return Ok(());
        };
        for (_, entry) in self.totals.iter_mut() {
            entry.groups.retire_all(cutoff_ns);
        }
        self.apply(Event::Tidy);

        let (mut functions, mut builds) = (HashSet::new(), BTreeSet::new());
        for set in self.world.object_sets().unique_by(|it| Arc::as_ptr(it)) {
            functions.extend(set.placements.iter().flat_map(|it| it.ids()));
            builds.extend(set.files.iter().map(|File(object)| ObjectBuild {
                object: object.label().to_owned(),
                build_id: object.build_id().map(str::to_owned),
            }));
        }
        // Processes can come and go between two checks.
        let all = self.totals.iter_mut();
        let missing =
            all.filter(|(id, entry)| !functions.contains(id) && entry.placed_ns < checked_ns);
        self.expiry
            .functions
            .update(missing.map(|(id, _)| id), now_ns);
        let missing = self.history.builds.difference(&builds).cloned();
        self.expiry.builds.update(missing, now_ns);

        let (functions, builds) = (&self.expiry.functions, &self.expiry.builds);
        self.history
            .builds
            .retain(|build| !builds.began_before(build, cutoff_ns));
        for (id, entry) in self.totals.iter_mut() {
            if functions.began_before(&id, cutoff_ns) {
                self.history
                    .matches
                    .iter_mut()
                    .for_each(|names| _ = names.remove(&entry.name));
            }
        }
        let has_expired = |id| functions.began_before(&id, cutoff_ns);
        let closed = self.totals.close(now_ns, |id, _| has_expired(id));
        self.retire_functions(closed)
    }
}
