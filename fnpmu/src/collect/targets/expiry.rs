//! Ends the series of code that no process has run for a long time, and frees their numbers.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use fnpmu_common::FunctionId;

use super::{Member, Target};
use crate::model::ObjectBuild;

const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// By then the probes of a closed account are off, however slowly the kernel removes them.
const QUARANTINE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Expiry {
    swept_ns: u64,
    functions: Absences<FunctionId>,
    builds: Absences<ObjectBuild>,
}

/// Since when each thing has been missing at every sweep.
struct Absences<T>(HashMap<T, u64>);

impl<T> Default for Absences<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Clone + Eq + Hash> Absences<T> {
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
    /// Comes right after a drain, so that nothing is left to count.
    pub(super) fn expire(&mut self, now_ns: u64) -> Result<()> {
        let ago = |time: Duration| now_ns.saturating_sub(time.as_nanos() as u64);
        let every =
            (self.spec.expire_after).map_or(SWEEP_EVERY, |after| SWEEP_EVERY.min(after / 4));
        if self.expiry.swept_ns > ago(every) {
            return Ok(());
        }
        let swept_ns = std::mem::replace(&mut self.expiry.swept_ns, now_ns);
        let maps = &mut self.rigger.instance.maps;
        let freed = self.ledger.free(ago(QUARANTINE));
        if !freed.is_empty() {
            self.drain.forget(&freed, maps)?;
            maps.forget_functions(&freed)?;
        }
        let Some(cutoff_ns) = self.spec.expire_after.map(ago) else {
            return Ok(());
        };
        self.series.forget_idle_splits(cutoff_ns);
        self.drop_unused();

        let files = self.files.values().map(|file| file.layout.clone());
        let (mut functions, mut builds) = (HashSet::new(), BTreeSet::new());
        let processes = self.processes.values().flat_map(Member::layouts).cloned();
        let mut seen = HashSet::new();
        let cached = self.layouts.values().filter_map(Weak::upgrade);
        let layouts = cached.chain(processes).chain(files);
        for layout in layouts.filter(|layout| seen.insert(Arc::as_ptr(layout))) {
            functions.extend(layout.placements.iter().flat_map(|it| it.accounts()));
            builds.extend(layout.objects.iter().map(|object| ObjectBuild {
                object: object.label().to_owned(),
                build_id: object.build_id().map(str::to_owned),
            }));
        }
        // Processes can come and go between two sweeps.
        let missing = (self.ledger.accounts())
            .filter(|(id, account)| !functions.contains(id) && account.placed_ns < swept_ns);
        self.expiry
            .functions
            .update(missing.map(|(id, _)| id), now_ns);
        let missing = self.record.builds.difference(&builds).cloned();
        self.expiry.builds.update(missing, now_ns);

        let Expiry {
            functions, builds, ..
        } = &self.expiry;
        self.record
            .builds
            .retain(|build| !builds.began_before(build, cutoff_ns));
        for (id, account) in self.ledger.accounts() {
            if functions.began_before(&id, cutoff_ns) {
                self.record
                    .matches
                    .iter_mut()
                    .for_each(|names| _ = names.remove(&account.name));
            }
        }
        let closed = (self.ledger).close(now_ns, |id, _| functions.began_before(&id, cutoff_ns));
        self.rigger.forget(&closed);
        self.rigger
            .instance
            .maps
            .clear_histograms(|function| closed.contains(&function))
    }
}
