//! The budget under `--inside`, where calls count only while the enclosing function is probed.
//!
//! A quiet enclosing function needs nothing special. Once it is hot, all functions inside it become
//! hot too, and its probes are attached in each of their windows.

use fnpmu_common::FunctionId;

use super::{Governor, Hot, Phase};
use crate::kernel::monotonic_ns;
use crate::plan::Role;

impl Governor {
    fn with_role(&self, role: Role) -> Vec<FunctionId> {
        let functions = self.functions.iter();
        let matching = functions.filter(|(_, function)| function.role == role);
        matching.map(|(id, _)| *id).collect()
    }

    fn role(&self, id: FunctionId) -> Role {
        self.functions.get(&id).map_or(Role::Free, |it| it.role)
    }

    fn hot_enclosing(&self) -> impl Iterator<Item = FunctionId> {
        self.enclosing.iter().copied().filter(|id| self.is_hot(*id))
    }

    /// The hot enclosing functions, whose probes must be attached in the windows of `id`.
    pub(super) fn enclosing(&self, id: FunctionId) -> Vec<FunctionId> {
        match self.role(id) {
            Role::Inside => self.hot_enclosing().collect(),
            _ => Vec::new(),
        }
    }

    /// How long the `enclosing` functions must be probed before all their open calls are known.
    pub(super) fn lead_ns(&self, enclosing: &[FunctionId]) -> u64 {
        let hot = enclosing
            .iter()
            .filter_map(|id| self.functions.get(id)?.hot.as_ref());
        hot.map(|hot| 2 * hot.pace.linger_ns as u64)
            .max()
            .unwrap_or(0)
    }

    /// What the probes in a window of `id` have cost so far.
    pub(super) fn spent_with_enclosing(&self, id: FunctionId) -> u64 {
        let enclosing = self
            .enclosing
            .iter()
            .filter(|_| self.role(id) == Role::Inside);
        enclosing
            .chain([&id])
            .map(|id| self.shared_state.spent_on(*id))
            .sum()
    }

    pub(super) fn demote_with_enclosing(&mut self) {
        if self.hot_enclosing().next().is_some() {
            for id in [self.enclosing.clone(), self.with_role(Role::Inside)].concat() {
                self.demote(id, self.functions[&id].load);
            }
        }
    }

    /// Returns those of the `cooled` functions that may be probed all the time again.
    pub(super) fn free_to_promote(&self, mut cooled: Vec<FunctionId>) -> Vec<FunctionId> {
        if self.hot_enclosing().any(|id| !cooled.contains(&id)) {
            cooled.retain(|id| self.role(*id) == Role::Free);
        }
        cooled
    }

    /// Discards the open enclosing calls if their probes were off. Call it before attaching `id`.
    pub(super) fn forget_enclosing_calls(&self, id: FunctionId) {
        if self.role(id) == Role::Free || self.hot_enclosing().next().is_none() {
            return;
        }
        let is_on = |hot: &Hot| matches!(hot.phase, Phase::On { .. });
        let mut tied = self.functions.values().filter(|it| it.role != Role::Free);
        if !tied.any(|function| function.hot.as_ref().is_some_and(is_on)) {
            self.shared_state
                .measure_from(FunctionId::NONE, monotonic_ns());
        }
    }
}
