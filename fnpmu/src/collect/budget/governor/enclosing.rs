//! `--inside`: a function's calls can be counted only while those around them are probed.
//!
//! As long as the enclosing function is quiet, nothing is special. Once it is hot, so are all
//! functions inside it, and its probes are part of each of their windows.

use fnpmu_common::FunctionId;

use super::{Governor, Hot, Phase};
use crate::kernel::monotonic_ns;
use crate::plan::Role;

impl Governor {
    fn with_role(&self, role: Role) -> Vec<FunctionId> {
        let functions = self.functions.iter();
        (functions.filter(|(_, function)| function.role == role))
            .map(|(id, _)| *id)
            .collect()
    }

    fn role(&self, id: FunctionId) -> Role {
        (self.functions.get(&id)).map_or(Role::Free, |function| function.role)
    }

    fn hot_enclosing(&self) -> impl Iterator<Item = FunctionId> {
        self.enclosing.iter().copied().filter(|id| self.is_hot(*id))
    }

    /// The functions whose probes must be on in the windows of `id`.
    pub(super) fn escorts(&self, id: FunctionId) -> Vec<FunctionId> {
        match self.role(id) {
            Role::Inside => self.hot_enclosing().collect(),
            _ => Vec::new(),
        }
    }

    /// How long the escorts must be probed before their calls in flight are all known.
    pub(super) fn lead_ns(&self, escorts: &[FunctionId]) -> u64 {
        let hot = escorts
            .iter()
            .filter_map(|id| self.functions.get(id)?.hot.as_ref());
        hot.map(|hot| 2 * hot.pace.linger_ns as u64)
            .max()
            .unwrap_or(0)
    }

    /// What the probes in a window of `id` have cost so far.
    pub(super) fn spent_with_escorts(&self, id: FunctionId) -> u64 {
        let escorts = self
            .enclosing
            .iter()
            .filter(|_| self.role(id) == Role::Inside);
        escorts
            .chain([&id])
            .map(|id| self.gates.spent_on(*id))
            .sum()
    }

    pub(super) fn demote_with_enclosing(&mut self) {
        if self.hot_enclosing().next().is_some() {
            for id in [self.enclosing.clone(), self.with_role(Role::Inside)].concat() {
                self.demote(id, self.functions[&id].load);
            }
        }
    }

    /// Those of the `cooled` functions that may have their probes back for good.
    pub(super) fn free_to_promote(&self, mut cooled: Vec<FunctionId>) -> Vec<FunctionId> {
        if self.hot_enclosing().any(|id| !cooled.contains(&id)) {
            cooled.retain(|id| self.role(*id) == Role::Free);
        }
        cooled
    }

    /// Comes before probes of `id` go on. If the enclosing functions have had none, what the
    /// stacks still say of their calls is out of date.
    pub(super) fn forget_enclosing_calls(&self, id: FunctionId) {
        if self.role(id) == Role::Free || self.hot_enclosing().next().is_none() {
            return;
        }
        let is_on = |hot: &Hot| matches!(hot.phase, Phase::On { .. });
        let mut tied = self.functions.values().filter(|it| it.role != Role::Free);
        if !tied.any(|function| function.hot.as_ref().is_some_and(is_on)) {
            self.gates.open_for_good(FunctionId::NONE, monotonic_ns());
        }
    }
}
