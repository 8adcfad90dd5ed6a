//! Which probes should exist.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::files::FileState;
use super::process::{Code, Phase};
use super::{ObjectSet, World};
use crate::collect::links::{Reach, Scope, Wanted};
use crate::collect::placement::{File, Placement};
use crate::kernel::{Guard, ProbeScope};

impl<H> World<H> {
    /// Returns the probes that `scope` should have.
    pub fn desired(&self, scope: &Scope) -> Wanted {
        let mut wanted = Wanted {
            reach: Reach {
                scope: ProbeScope::AllProcesses,
                generation: 0,
            },
            placements: Vec::new(),
            guards: Vec::new(),
        };
        match scope {
            Scope::File(file) => {
                if let Some(whole) = self.files.get(file).and_then(FileState::whole) {
                    wanted.placements.clone_from(&whole.set.placements);
                    wanted.guards.clone_from(&whole.guards);
                }
            }
            Scope::Process(pid) => {
                let process = self.processes.get(pid);
                let code = process.and_then(|it| it.code.as_ref());
                wanted.reach = Reach {
                    scope: ProbeScope::Process {
                        pid: *pid,
                        thread: code.map_or(*pid, |code| code.thread),
                    },
                    generation: process.map_or(0, |it| it.generation),
                };
                let is_selected = process.is_some_and(|it| it.phase == Phase::Selected);
                if let Some(code) = code.filter(|_| is_selected) {
                    wanted.placements = self.own_placements(code);
                    wanted.guards.clone_from(&code.guards);
                }
            }
        }
        let may_probe = |file: &File| !self.is_suspended && !self.is_being_written(file.inode());
        let may_guard = |guard: &Guard| {
            let files = [&guard.host, &guard.guarded];
            files.iter().all(|it| may_probe(&File(Arc::clone(it))))
        };
        wanted.placements.retain(|it| it.files().all(may_probe));
        wanted.guards.retain(may_guard);
        wanted
    }

    /// The placements that a process needs besides those that are file-wide.
    fn own_placements(&self, code: &Code) -> Vec<Arc<Placement>> {
        let current = code.set.placements.iter();
        let current = current.filter(|it| !code.withheld.contains(&(*it).into()));
        let mut placements: Vec<_> = current.cloned().collect();
        let mut covered: BTreeSet<_> = code.set.files.iter().collect();
        for (set, _) in &code.unloaded {
            placements.extend(unloaded(set, &covered).cloned());
            covered.extend(&set.files);
        }
        placements.retain(|it| self.whole(&it.object).is_none() && !self.is_shared(it));
        placements
    }
}

/// The placements of `set` that stay although their file has been unloaded. Semaphores do not,
/// since the kernel can raise the wrong word during a load (`find_ref_ctr_vma` in
/// kernel/events/uprobes.c).
fn unloaded<'a>(
    set: &'a ObjectSet,
    covered: &BTreeSet<&File>,
) -> impl Iterator<Item = &'a Arc<Placement>> {
    let placements = set.placements.iter();
    placements.filter(|it| !covered.contains(&it.object) && !it.has_semaphore())
}
