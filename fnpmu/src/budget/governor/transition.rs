//! Moves functions from one level to another, so that no call is lost or counted twice.
//!
//! The governor steers the BPF programs by words in mapped memory: each function's level, and one
//! window for the whole target. An entry probe reads those words, and then either measures the call
//! or counts it.

use fnpmu_common::FunctionId;

use super::Governor;
use super::demands::Demands;
use super::sampling::Edge;
use super::tail_calls::TailCallees;
use crate::budget::levels::Choice;
use crate::budget::load::Load;
use crate::budget::{Kind, Machine, PidClass};
use crate::model::Level;

impl Governor {
    pub(super) fn measure_everything(&mut self, machine: &mut dyn Machine) {
        let all = Choice {
            levels: vec![Level::Full; self.functions.len()],
            has_steady_hooks: true,
        };
        let mut is_reduced = self.needs_windows();
        for function in self.functions.values_mut() {
            if let TailCallees::Spared(meter) = function.tail_callees {
                (function.tail_callees, is_reduced) = (TailCallees::Probed(meter), true);
            }
        }
        if is_reduced {
            let demands = self.demands(machine);
            self.apply(&all, &demands, None, machine);
        }
    }

    /// Lowers the levels that a function's kind does not allow.
    pub(super) fn mend_levels(&mut self, machine: &mut dyn Machine) {
        let (demands, mut mended) = (self.demands(machine), self.choice());
        for (level, demand) in mended.levels.iter_mut().zip(&demands.functions) {
            if *level == Level::Counted && demand.kind != Kind::Countable {
                *level = Level::Sampled;
            }
        }
        mended.make_consistent(&demands.functions);
        if mended != self.choice() {
            self.apply(&mended, &demands, None, machine);
        }
    }

    pub(super) fn choice(&self) -> Choice {
        Choice {
            levels: self.functions.values().map(|it| it.level).collect(),
            has_steady_hooks: self.hooks.is_steady,
        }
    }

    /// Puts `choice` into effect. The programs hear of a lower level before its probes come off,
    /// and of a higher one once its probes are on, so that each call is either measured or counted.
    pub(super) fn apply(
        &mut self,
        choice: &Choice,
        demands: &Demands,
        lasting: Option<&Edge>,
        machine: &mut dyn Machine,
    ) {
        self.close_window(machine);
        let before = self.choice();
        let (now_ns, watched_ns) = (machine.now_ns(), self.windows.watched_ns());
        if choice.levels.iter().any(|level| *level != Level::Full) {
            machine.admit(None);
        }
        let (mut lowered, mut raised) = (Vec::new(), Vec::new());
        let wanted = choice.levels.iter().zip(&demands.functions);
        for ((id, function), (level, demand)) in self.functions.iter_mut().zip(wanted) {
            if *level > function.level {
                machine.set_level(*id, *level);
                lowered.push((*id, function.level == Level::Counted && !demand.has_risen));
            } else if *level < function.level {
                raised.push((*id, function.level));
            } else {
                continue;
            }
            function.move_to(*level, *demand, now_ns, watched_ns);
        }
        self.count_windowed();
        self.move_hooks(choice.has_steady_hooks, demands.hooks, machine);
        self.begin_estimates(&lowered, lasting, machine);
        if raised
            .iter()
            .any(|(id, _)| self.functions[id].kind == Kind::Encloses)
        {
            machine.discard_open_calls(FunctionId::NONE);
        }

        let rearranged = self.with_probing(|probing| machine.rearrange(probing));
        for (id, before) in &raised {
            if rearranged.refused.contains(id)
                && let Some(function) = self.functions.get_mut(id)
            {
                function.move_to(*before, function.demand(), now_ns, watched_ns);
            }
        }
        self.count_windowed();
        if !rearranged.refused.is_empty() {
            self.with_probing(|probing| machine.rearrange(probing));
        }
        self.end_estimates(&raised, machine);
        for (id, _) in &raised {
            machine.set_level(*id, self.level(*id));
        }
        if self.windowed == 0 {
            machine.admit(Some(PidClass::ALL));
        }
        self.cut_off_open_calls(machine);
        let lowered_ids = lowered.iter().map(|(id, _)| id);
        for id in lowered_ids.chain(raised.iter().map(|(id, _)| id)) {
            let function = self.functions.get_mut(id).into_iter();
            function.for_each(|function| function.start_reading(machine.meter(*id)));
        }
        let [was, is] = [&before, choice].map(|it| it.cost(&demands.functions, demands.hooks));
        self.review.steady_load = is;
        tracing::debug!(
            "the budget has lowered {} functions and raised {}, from {:.2}% of a CPU to {:.2}%, of which the hooks would take {:.2}%",
            lowered.len(),
            raised.len(),
            was * 100.0,
            is * 100.0,
            demands.hooks * 100.0,
        );
        self.charge_slow_detaches(&rearranged, (was - is).clamp(0.0, self.accounts.cpus()));
    }

    fn count_windowed(&mut self) {
        let windowed = self.functions.values().filter(|it| it.is_windowed());
        self.windowed = windowed.count();
    }

    fn move_hooks(&mut self, is_steady: bool, load: f64, machine: &dyn Machine) {
        let (hooks, now_ns) = (&mut self.hooks, machine.now_ns());
        if std::mem::replace(&mut hooks.is_steady, is_steady) == is_steady {
            return;
        }
        let load = (load - self.accounts.hook_for_strangers()).max(0.0);
        hooks.read_ns = machine.meter(FunctionId::NONE).paid_ns();
        if is_steady {
            hooks.rest.raise(now_ns);
            hooks.load = Load::settled(load, now_ns);
        } else {
            hooks.rest.lower(now_ns);
            hooks.load = Load::guessed(load, now_ns);
        }
    }
}
