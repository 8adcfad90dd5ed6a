//! Plans the probes of a set of files, once for all the processes that map that set.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use super::{Shared, Target};
use crate::binary::{Inode, Object};
use crate::code::Conditions;
use crate::collect::TargetSpec;
use crate::collect::job::refuse_shared_uretprobes;
use crate::collect::placement::{File, place};
use crate::collect::world::ObjectSet;
use crate::model::{SkipKind, Skipped};
use crate::plan::{Bindings, Plan};

/// The address of each object with whether it is to be probed, and the conditions.
type Key = (Vec<(usize, bool)>, Conditions);

pub struct Plans {
    /// The targets whose probes rule out a uretprobe of this one.
    pub rivals: Vec<TargetSpec>,
    known: HashMap<Key, Weak<ObjectSet>>,
}

impl Plans {
    pub fn new(rivals: Vec<TargetSpec>) -> Self {
        let known = HashMap::new();
        Self { rivals, known }
    }

    pub fn forget(&mut self, inode: Inode) {
        let is_valid = |set: Arc<ObjectSet>| !set.has_inode(inode);
        self.known
            .retain(|_, set| set.upgrade().is_some_and(is_valid));
    }
}

impl Target {
    /// Returns the probes that a process needs of its own, in the files that are not file-wide.
    pub(super) fn plan_process(
        &mut self,
        bindings: &Bindings,
        conditions: Conditions,
        shared: &mut Shared,
    ) -> Arc<ObjectSet> {
        let objects = &bindings.loaded.objects;
        let is_own = |object: &Arc<Object>| {
            self.world.whole(&File(Arc::clone(object))).is_none()
                && !self.world.is_being_written(object.inode())
        };
        let own: Vec<_> = objects.iter().map(is_own).collect();
        let addresses = objects.iter().map(|object| Arc::as_ptr(object).addr());
        let key = (addresses.zip(own.iter().copied()).collect(), conditions);
        let known = self.plans.known.get(&key).and_then(Weak::upgrade);
        let agrees = |set: &Arc<ObjectSet>| set.choices.iter().all(|it| bindings.agrees(it));
        known.filter(agrees).unwrap_or_else(|| {
            let set = self.plan(objects, &own, conditions, Some(bindings), shared);
            self.plans.known.retain(|_, set| set.strong_count() > 0);
            self.plans.known.insert(key, Arc::downgrade(&set));
            set
        })
    }

    /// Plans those of `objects` that are `wanted`, and watches the files that get probes.
    pub(super) fn plan(
        &mut self,
        objects: &[Arc<Object>],
        wanted: &[bool],
        conditions: Conditions,
        bindings: Option<&Bindings>,
        shared: &mut Shared,
    ) -> Arc<ObjectSet> {
        let mut set = ObjectSet {
            files: objects.iter().cloned().map(File).collect(),
            conditions,
            is_leased: true,
            ..ObjectSet::default()
        };
        let is_wanted = |object: &Arc<Object>| {
            let mut all = objects.iter().zip(wanted);
            all.any(|(it, is_wanted)| *is_wanted && Arc::ptr_eq(it, object))
        };
        let (request, mut skipped) = (&self.spec.request, Vec::new());
        match Plan::new(request, objects.to_vec(), is_wanted, conditions, bindings) {
            Ok(mut plan) => {
                refuse_shared_uretprobes(&mut plan, &self.plans.rivals);
                self.note_builds(&plan);
                self.history.add_plan(&plan);
                let maps = &mut self.instance.maps;
                set.set_placements(place(&plan, &mut self.totals, maps, &mut skipped));
                set.choices = plan.choices;
            }
            Err(too_many) => {
                let path = objects[0].path().to_string_lossy();
                skipped.push(Skipped::whole_file(path, SkipKind::TooMany, &too_many.0));
                self.history.refuse(too_many.into());
            }
        }
        skipped.into_iter().for_each(|it| self.history.skip(it));

        for file in set.probed.keys() {
            set.is_leased &= shared.rewrites.protect(file);
            let points = set.placements.iter().flat_map(|it| &it.points);
            let offsets = points.filter(|it| it.file == *file).map(|it| it.offset);
            shared.guards.note_breakpoints(&file.0, offsets);
        }
        // A file that changes while it is planned gets no probes, and must be planned again.
        let files = set
            .files
            .iter()
            .filter(|file| !set.probed.contains_key(file));
        for file in files.filter(|file| file.0.has_changed()) {
            shared.rewrites.protect(file);
        }
        Arc::new(set)
    }

    /// Logs each build of a program or library that is new beside one that is measured already.
    fn note_builds(&self, plan: &Plan) {
        let probed = plan.functions.iter().filter(|it| it.probes.is_ok());
        for index in BTreeSet::from_iter(probed.map(|planned| planned.object)) {
            let object = &plan.objects[index.0];
            let builds = self.history.builds.iter();
            let mut known = builds.filter(|it| it.object == object.label()).peekable();
            if self.history.is_measuring
                && known.peek().is_some()
                && known.all(|it| it.build_id.as_deref() != object.build_id())
            {
                let (name, id) = (&self.spec.name, object.build_id().unwrap_or("no build-id"));
                tracing::info!(
                    "target {name}: measuring a new build of {:?} ({id})",
                    object.path()
                );
            }
        }
    }
}
