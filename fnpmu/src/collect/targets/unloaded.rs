//! The probes of libraries that a process has unloaded. They stay attached, and the kernel puts
//! them back if the library returns (`uprobe_mmap` in kernel/events/uprobes.c). Detaching could
//! race with that, and join the entry of one call to the exit of another.

use std::collections::HashSet;
use std::sync::Arc;

use super::ObjectSet;
use super::files::LINGER;
use crate::collect::placement::{File, Placement};
use crate::kernel::monotonic_ns;

const MAX_OBJECT_SETS: usize = 16;

/// The object sets that have those probes, latest first, with when the process left each.
#[derive(Default)]
pub struct Unloaded(Vec<(Arc<ObjectSet>, u64)>);

impl Unloaded {
    pub fn object_sets(&self) -> impl Iterator<Item = &Arc<ObjectSet>> {
        self.0.iter().map(|(set, _)| set)
    }

    /// Follows the process from `old` to `new`, and returns the placements that stay beside those
    /// of `new`. `is_valid` tells whether a layout would still be planned as it was.
    pub fn follow(
        &mut self,
        old: Option<Arc<ObjectSet>>,
        new: &ObjectSet,
        is_valid: impl Fn(&Arc<ObjectSet>) -> bool,
    ) -> Vec<Arc<Placement>> {
        let now_ns = monotonic_ns();
        self.0.splice(..0, old.map(|set| (set, now_ns)));
        self.0.truncate(MAX_OBJECT_SETS);
        let files = |set: &ObjectSet| Vec::from_iter(set.objects.iter().cloned().map(File));
        let program = |set: &ObjectSet| set.objects.first().map(Arc::as_ptr);
        let mut covered: HashSet<File> = files(new).into_iter().collect();
        let mut staying = Vec::new();
        self.0.retain(|(set, since_ns)| {
            let is_recent = now_ns - since_ns < LINGER.as_nanos() as u64;
            if !is_recent || program(set) != program(new) || !is_valid(set) {
                return false;
            }
            let before = staying.len();
            let placements = set.placements.iter();
            let gone = placements.filter(|it| !covered.contains(&it.object));
            // Semaphores do not stay. The kernel raises one in the first writable mapping that has
            // its offset, which can be wrong during a load (`find_ref_ctr_vma` in
            // kernel/events/uprobes.c).
            staying.extend(gone.filter(|it| !it.has_semaphore()).cloned());
            covered.extend(files(set));
            staying.len() > before
        });
        staying
    }
}
