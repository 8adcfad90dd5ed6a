//! Opens and closes the window that all of a target's functions share.
//!
//! A window measures the calls that begin in it, and its probes stay on until those have ended. So
//! long calls are as likely to be measured as short ones.

use fnpmu_common::FunctionId;

use super::Governor;
use super::function::Function;
use super::sampling::Edge;
use super::schedule::{Plan, Purpose};
use crate::budget::{Kind, Machine, PidClass};
use crate::model::Level;

/// A window begins at least this long after attaching, when the target has caught up.
const WARM_UP_NS: f64 = 0.1e6;
/// That takes this many times as long as attaching has, and gets at most this part of the window.
const CATCHING_UP: f64 = 4.0;
const MOST_WARM_UP: f64 = 0.25;
/// Calls may stay open this long after their window has ended, if that costs little.
const LINGER_NS: u64 = 2_000_000_000;

enum Phase {
    /// The probes are on, and the window is about to begin.
    WarmingUp {
        until_ns: u64,
    },
    Open {
        until_ns: u64,
        start: Edge,
    },
    /// The probes stay on for the calls that began before `since_ns`.
    Lingering {
        since_ns: u64,
    },
}

/// A window whose probes are attached.
struct Attached {
    phase: Phase,
    plan: Plan,
    /// The time and the meter when its probes were on.
    attached_ns: u64,
    metered_ns: u64,
    /// The meter at which it ends in any case.
    alarm_ns: u64,
}

#[derive(Default)]
pub struct Windows {
    attached: Option<Attached>,
    /// How long the probes have lately had to stay on for calls to end.
    linger_ns: f64,
    watched_ns: u64,
}

impl Windows {
    pub fn attached(&self) -> Option<PidClass> {
        self.attached.as_ref().map(|window| window.plan.class)
    }

    /// The readings at the start of the window that is open now, and its share of the processes.
    pub fn open(&self) -> Option<(&Edge, f64)> {
        let window = self.attached.as_ref()?;
        match &window.phase {
            Phase::Open { start, .. } => Some((start, window.plan.share)),
            _ => None,
        }
    }

    /// How long windows have measured, each times the share of the processes that it was open in.
    pub fn watched_ns(&self) -> u64 {
        self.watched_ns
    }
}

impl Governor {
    /// Takes the window's next step if that is due, and returns when the one after is.
    pub(super) fn advance_window(&mut self, machine: &mut dyn Machine) -> Option<u64> {
        let now_ns = machine.now_ns();
        let Some(window) = &mut self.windows.attached else {
            let planned = self.needs_windows().then(|| self.plan_window(machine))?;
            return Some(
                planned.map_or_else(|due_ns| due_ns, |it| self.attach_window(it, machine)),
            );
        };
        let is_overrun = self.accounts.metered_ns() >= window.alarm_ns;
        match window.phase {
            Phase::WarmingUp { until_ns } | Phase::Open { until_ns, .. }
                if now_ns < until_ns && !is_overrun =>
            {
                machine.set_alarm(window.alarm_ns);
                Some(until_ns)
            }
            Phase::WarmingUp { .. } => Some(self.open_window(machine)),
            Phase::Open { .. } => {
                self.end_admission(machine);
                self.advance_window(machine)
            }
            Phase::Lingering { since_ns } => {
                machine.set_alarm(window.alarm_ns);
                let mut functions = self.functions.iter().filter(|(_, it)| it.is_windowed());
                let has_open_calls =
                    functions.any(|(id, it)| it.open_calls(machine.meter(*id)) > 0);
                if has_open_calls && !is_overrun && now_ns < since_ns + LINGER_NS {
                    return Some(now_ns + ((now_ns - since_ns) / 2).max(WARM_UP_NS as u64));
                }
                let has_hooks = self.hooks.is_steady || self.is_measuring_in_window();
                if self.is_measuring_in_window() {
                    let linger_ns = &mut self.windows.linger_ns;
                    *linger_ns += 0.3 * ((now_ns - since_ns) as f64 - *linger_ns);
                }
                self.close_window(machine);
                self.accounts.update(machine, has_hooks, true);
                Some(self.schedule.earliest_ns.max(machine.now_ns()))
            }
        }
    }

    /// Attaches a window's probes, and returns when to look again.
    fn attach_window(&mut self, plan: Plan, machine: &mut dyn Machine) -> u64 {
        let mut lead_ns = WARM_UP_NS.max(plan.length_ns / 20.0);
        let is_enclosing = |it: &Function| it.kind == Kind::Encloses && it.is_windowed();
        if self.schedule.purpose == Purpose::Measuring && self.functions.values().any(is_enclosing)
        {
            // Nothing counts inside an enclosing call that began before its probes were attached.
            machine.discard_open_calls(FunctionId::NONE);
            lead_ns = lead_ns.max(plan.length_ns.min(2.0 * self.windows.linger_ns));
        }
        let before = machine.spent();
        self.windows.attached = Some(Attached {
            phase: Phase::WarmingUp { until_ns: 0 },
            plan,
            attached_ns: machine.now_ns(),
            metered_ns: 0,
            alarm_ns: 0,
        });
        let rearranged = self.with_probing(|probing| machine.toggle_window(probing));
        let (spent, now_ns) = (machine.spent(), machine.now_ns());
        self.schedule.note_attached(before, spent);
        if !rearranged.refused.is_empty() {
            self.close_window(machine);
            return self.schedule.earliest_ns;
        }
        // Requests have queued up while attaching took a CPU, or held the target's memory map.
        let backlog_ns = CATCHING_UP * (spent.attach_ns - before.attach_ns) as f64;
        let until_ns = now_ns + lead_ns.max(backlog_ns.min(MOST_WARM_UP * plan.length_ns)) as u64;
        if let Some(window) = &mut self.windows.attached {
            (window.phase, window.attached_ns) = (Phase::WarmingUp { until_ns }, now_ns);
            window.metered_ns = spent.metered_ns;
            window.alarm_ns = spent.metered_ns + plan.hits_ns as u64;
            machine.set_alarm(window.alarm_ns);
        }
        until_ns
    }

    fn open_window(&mut self, machine: &mut dyn Machine) -> u64 {
        let start = self.read_window_edge(machine);
        self.admit(true, machine);
        let Some(window) = &mut self.windows.attached else {
            return start.now_ns;
        };
        // The hits of the warm-up have been paid for too.
        let (plan, warm_up_ns) = (window.plan, (start.now_ns - window.attached_ns) as f64);
        let left = (1.0 - warm_up_ns / plan.length_ns).max(1.0 - MOST_WARM_UP);
        let until_ns = start.now_ns + (left * plan.length_ns) as u64;
        let planned_ns = left * (plan.hits_ns + self.review.steady_load * plan.length_ns);
        window.alarm_ns = start.metered_ns + (plan.overrun * planned_ns) as u64;
        machine.set_alarm(window.alarm_ns);
        window.phase = Phase::Open { until_ns, start };
        until_ns
    }

    /// Has the programs take the calls that the window is for, or no longer.
    fn admit(&self, is_open: bool, machine: &mut dyn Machine) {
        match self.schedule.purpose {
            Purpose::Measuring if self.windowed == 0 => {}
            Purpose::Measuring => machine.admit(self.windows.attached().filter(|_| is_open)),
            purpose => {
                for (id, function) in self.functions.iter().filter(|(_, it)| it.is_windowed()) {
                    let level = if is_open {
                        function.level_in(purpose)
                    } else {
                        function.level
                    };
                    machine.set_level(*id, level);
                }
            }
        }
    }

    /// Ends the time in which new calls are taken, and learns from it.
    fn end_admission(&mut self, machine: &mut dyn Machine) {
        let Some(window) = &mut self.windows.attached else {
            return;
        };
        let since_ns = machine.now_ns();
        let phase = std::mem::replace(&mut window.phase, Phase::Lingering { since_ns });
        let Phase::Open { start, .. } = phase else {
            return;
        };
        window.alarm_ns = machine.spent().metered_ns + (window.plan.hits_ns / 2.0) as u64;
        let share = window.plan.share;
        self.admit(false, machine);
        let open_ns = (share * (since_ns - start.now_ns) as f64) as u64;
        match self.schedule.purpose {
            Purpose::Measuring => self.windows.watched_ns += open_ns,
            purpose => {
                let functions = self.functions.values_mut();
                let fed = functions.filter(|it| it.level_in(purpose) == Level::Full);
                fed.for_each(|it| it.fed_ns += open_ns);
            }
        }
        self.take_sample(&start, since_ns, share, machine);
    }

    /// Takes the window's probes off, if there is one.
    pub(super) fn close_window(&mut self, machine: &mut dyn Machine) {
        self.end_admission(machine);
        let Some(window) = self.windows.attached.take() else {
            return;
        };
        let (now_ns, plan) = (machine.now_ns(), window.plan);
        let attached_ns = (now_ns - window.attached_ns) as f64;
        // A function's load is what it would be if the window had not slowed the target down.
        let paid_ns = (machine.spent().metered_ns - window.metered_ns) as f64;
        let taken = self.accounts.taken(paid_ns, attached_ns);
        let worked_ns = attached_ns * (1.0 - self.accounts.lost(taken, None));
        self.read_window_loads(plan.share * worked_ns, machine);
        self.cut_off_open_calls(machine);
        let rearranged = self.with_probing(|probing| machine.toggle_window(probing));
        let load = (plan.share * self.window_load()).min(self.accounts.cpus());
        let slow_ns = self.charge_slow_detaches(&rearranged, load);
        self.schedule.note_detached(&plan, slow_ns, now_ns);
        tracing::debug!(
            "a window ({:?}) of {:.1} ms was attached for {:.1} ms, with {:.1} ms planned for hits",
            self.schedule.purpose,
            plan.length_ns / 1e6,
            attached_ns / 1e6,
            plan.hits_ns / 1e6,
        );
    }

    /// Has the loads of all that was on only for the window take in their meters.
    fn read_window_loads(&mut self, watched_ns: f64, machine: &dyn Machine) {
        let (now_ns, purpose) = (machine.now_ns(), self.schedule.purpose);
        let growth = |read_ns: &mut u64, ns: u64| (ns - std::mem::replace(read_ns, ns)) as f64;
        for (id, function) in self.functions.iter_mut().filter(|(_, it)| it.is_windowed()) {
            let (meter, level) = (machine.meter(*id), function.level_in(purpose));
            if level == Level::Full {
                let others_ns = growth(&mut function.read.others_ns, meter.others_ns);
                function.others.add(others_ns, watched_ns, now_ns);
            }
            if function.level == Level::Sampled && level != Level::Sampled {
                let entries_ns = growth(&mut function.read.entries_ns, meter.entries_ns);
                function.entries.add(entries_ns, watched_ns, now_ns);
                let calls = growth(&mut function.read_calls, meter.calls());
                function.calls.add(calls, watched_ns, now_ns);
            }
        }
        if !self.hooks.is_steady && purpose != Purpose::Counting {
            let meter_ns = machine.meter(FunctionId::NONE).paid_ns();
            let hooks_ns = growth(&mut self.hooks.read_ns, meter_ns);
            self.hooks.load.add(hooks_ns, watched_ns, now_ns);
        }
    }

    /// Discards the open calls of the functions that have no exit probes, and counts them.
    pub(super) fn cut_off_open_calls(&mut self, machine: &mut dyn Machine) {
        for (id, function) in self.functions.iter_mut().filter(|(_, it)| it.is_windowed()) {
            machine.discard_open_calls(*id);
            function.cut_off += function.open_calls(machine.meter(*id));
        }
    }
}
