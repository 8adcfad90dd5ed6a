//! Carries out the steps of a diff, and keeps the record of which links exist.

use std::io;

use anyhow::Result;
use fnpmu_common::Probe;

use super::diff::{self, Step};
use super::set::{LinkSet, Probes, SetId};
use super::{Host, Kernel, Links, Outcome, Scope, ScopeLinks};
use crate::budget::Probing;
use crate::collect::placement::{File, Placement};
use crate::kernel::{ProbeScope, Urgency};

impl<L> Links<L> {
    pub(super) fn take(
        &mut self,
        step: Step,
        scope: &Scope,
        host: &mut Host<impl Kernel<Link = L>>,
        outcome: &mut Outcome,
    ) {
        match step {
            Step::ForgetOpenCalls(functions) => {
                for function in functions {
                    host.kernel.forget_open_calls(function);
                    // The calls of all processes are forgotten at once.
                    self.gaps.0.remove(&function);
                }
            }
            Step::Attach { probes, other_tags } => {
                let tags = (1..Probe::TAGS).map(|step| (self.last_tag + step) % Probe::TAGS);
                let unused = tags.clone().find(|tag| !other_tags.contains(tag));
                self.last_tag = unused.unwrap_or(self.last_tag);
                self.attach(probes, scope, host, outcome);
            }
            Step::Detach { set, interrupted } => {
                if let Some(state) = self.scopes.get_mut(scope) {
                    state.sets.retain(|it| it.id != set);
                }
                for placement in interrupted {
                    if !self.is_handed_over(&placement, scope) {
                        self.gaps.begin(placement.function, scope.pid());
                    }
                }
                let links = self.links.remove(&set).unwrap_or_default();
                outcome.slow_detaches += close(links, Urgency::AtOnce, host);
            }
        }
    }

    /// Puts the entries that `scope` wants under a survey, behind its guards, until `watch` returns.
    /// The scope must have no probes yet. Returns false if there can be no survey.
    pub fn survey<K: Kernel<Link = L>>(
        &mut self,
        scope: &Scope,
        probing: &Probing,
        host: &mut Host<K>,
        watch: impl FnOnce(),
    ) -> bool {
        self.act(scope, probing, host, diff::diff);
        let state = self.scopes.get(scope);
        // Perf-event uprobes would take seconds to come off.
        let Some(state) = state.filter(|it| !host.kernel.uses_perf_events(it.reach.scope)) else {
            return false;
        };
        let placements = state.wanted.values().flatten();
        let allowed = placements.filter(|it| diff::may_attach(it, host.inodes));
        let entries = Probes::Window(allowed.map(|it| it.for_survey()).collect());
        let Ok(links) = link(&entries, state.reach.scope, 0, host) else {
            return false;
        };
        watch();
        close(links, Urgency::AtOnce, host);
        true
    }

    /// Whether a file's link has taken over from a process's, or the other way round.
    fn is_handed_over(&self, placement: &Placement, from: &Scope) -> bool {
        let has_it = |state: &ScopeLinks| {
            let mut same = state
                .admitted
                .get(&placement.function)
                .into_iter()
                .flatten();
            same.any(|it| it.object == placement.object)
        };
        let file = self.scopes.get(&Scope::File(placement.object.clone()));
        let processes = self.scopes.range(Scope::Process(0)..);
        match from {
            Scope::Process(_) => file.is_some_and(has_it),
            Scope::File(_) => processes.map(|(_, state)| state).any(has_it),
        }
    }

    /// Attaches a set. One refused probe fails its link, so a failed set is halved to find it.
    fn attach(
        &mut self,
        probes: Probes,
        scope: &Scope,
        host: &mut Host<impl Kernel<Link = L>>,
        outcome: &mut Outcome,
    ) {
        let Some(state) = self.scopes.get_mut(scope) else {
            return;
        };
        let linked = link(&probes, state.reach.scope, self.last_tag, host);
        match (linked, probes.members()) {
            (Ok(links), _) => {
                self.last_id += 1;
                self.links.insert(SetId(self.last_id), links);
                state.sets.push(LinkSet {
                    id: SetId(self.last_id),
                    probes,
                    reach: state.reach,
                    tag: self.last_tag,
                    is_unbounded: !self.is_budgeted,
                    is_broken: false,
                });
            }
            (Err(error), _) if has_ended(&error) => {}
            (Err(error), []) if matches!(probes, Probes::Guard(_)) => {
                tracing::warn!("cannot guard against a program that copies its code: {error:#}");
                state
                    .guards
                    .retain(|it| Probes::Guard(it.clone()) != probes);
            }
            (Err(error), []) => tracing::warn!("cannot follow goroutines or fibers: {error:#}"),
            (Err(error), [refused]) => outcome.refused.push((refused.clone(), error)),
            (Err(_), members) => {
                let (first, second) = members.split_at(members.len() / 2);
                for half in [first, second] {
                    self.attach(probes.with_members(half), scope, host, outcome);
                }
            }
        }
    }
}

/// Makes the links of `probes`. After a failure none of them stays.
fn link<K: Kernel>(
    probes: &Probes,
    scope: ProbeScope,
    tag: u64,
    host: &mut Host<K>,
) -> Result<Vec<(File, K::Link)>> {
    let mut links = Vec::new();
    for request in probes.links() {
        match host.kernel.attach(&request, scope, tag) {
            Ok(link) => {
                host.inodes.opened(&request.file());
                links.push((request.file(), link));
            }
            Err(error) => {
                close(links, Urgency::AtOnce, host);
                return Err(error);
            }
        }
    }
    Ok(links)
}

/// Begins to close a set's links, entries first, since an entry arms a uretprobe. Returns how many
/// slow perf-event uprobes they have.
pub(super) fn close<K: Kernel>(
    links: Vec<(File, K::Link)>,
    urgency: Urgency,
    host: &mut Host<K>,
) -> usize {
    let close = |(file, link)| {
        host.inodes.closing(&file);
        host.kernel.close(file, link, urgency)
    };
    links.into_iter().rev().map(close).sum()
}

fn has_ended(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|it| it.downcast_ref::<io::Error>());
    causes.any(|cause| cause.raw_os_error() == Some(libc::ESRCH))
}
