//! Opens and closes the window that all of a target's functions share.
//!
//! A window measures the calls that begin in it, and its probes stay on until those have ended. So
//! long calls are as likely to be measured as short ones.

use fastrand::Rng;
use fnpmu_common::FunctionId;

use super::Governor;
use super::sampling::Edge;
use crate::budget::{Kind, Machine, PidClass};

/// The least time from one window to the next, on average. Each attach and detach holds up every
/// `fork` on the host (`register_for_each_vma` in kernel/events/uprobes.c takes `dup_mmap_sem`).
const PERIOD_NS: f64 = 250e6;
const LENGTH_NS: [f64; 2] = [0.5e6, 1.5e9];
/// A window's hits should cost this many times what attaching and detaching it does.
const WORTH: f64 = 3.0;
/// The most of ten seconds' budget that a window's hits are planned to cost.
const MOST_HITS: f64 = 0.2;
/// A window ends early when its hits have cost this many times what was planned.
const OVERRUN: f64 = 1.5;
/// A window begins at least this long after attaching, when the target has caught up.
const WARM_UP_NS: f64 = 0.1e6;
/// Calls may stay open this long after their window has ended, if that costs little.
const LINGER_NS: u64 = 2_000_000_000;
/// Beyond this many processes with links of their own, a few at a time stand for the rest.
const MOST_PROCESSES: usize = 16;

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
    class: PidClass,
    /// The share of the processes that are in `class`.
    share: f64,
    attached_ns: u64,
    length_ns: f64,
    /// What its hits are planned to cost, and the meter at which it ends in any case.
    hits_ns: f64,
    alarm_ns: u64,
}

pub struct Windows {
    attached: Option<Attached>,
    random: Rng,
    /// The processes of the latest window.
    class: PidClass,
    /// No window is attached before this time, or with less credit than its cost times `eagerness`.
    earliest_ns: u64,
    eagerness: f64,
    /// What attaching and detaching a window costs.
    fixed_ns: Option<f64>,
    /// fnpmu's work before the latest window, and what attaching it and its slow detaches took.
    latest: Option<(u64, f64, f64)>,
    /// How long the probes have lately had to stay on for calls to end.
    linger_ns: f64,
    watched_ns: u64,
}

impl Windows {
    pub fn new(seed: u64) -> Self {
        Self {
            attached: None,
            random: Rng::with_seed(seed),
            class: PidClass::ALL,
            earliest_ns: 0,
            eagerness: 1.0,
            fixed_ns: None,
            latest: None,
            linger_ns: 0.0,
            watched_ns: 0,
        }
    }

    pub fn attached(&self) -> Option<PidClass> {
        self.attached.as_ref().map(|window| window.class)
    }

    /// The readings at the start of the window that is open now, and its share of the processes.
    pub fn open(&self) -> Option<(&Edge, f64)> {
        let window = self.attached.as_ref()?;
        match &window.phase {
            Phase::Open { start, .. } => Some((start, window.share)),
            _ => None,
        }
    }

    /// How long windows have been open, each times the share of the processes that it was open in.
    pub fn watched_ns(&self) -> u64 {
        self.watched_ns
    }

    pub fn divisor(&self) -> u32 {
        self.class.divisor
    }

    pub fn cost_of_attaching_all_ns(&self) -> f64 {
        self.latest.map_or(0.0, |(_, attach_ns, _)| attach_ns) * f64::from(self.class.divisor)
    }

    /// Chooses the processes of the next window, and returns their share. The classes take turns.
    fn choose_class(&mut self, pids: &[u32]) -> f64 {
        let divisor = pids.len().div_ceil(MOST_PROCESSES) as u32 | 1;
        for _ in 0..divisor {
            let remainder = (self.class.remainder + 1) % divisor;
            self.class = PidClass { divisor, remainder };
            let members = pids.iter().filter(|pid| self.class.contains(**pid)).count();
            if members > 0 {
                return members as f64 / pids.len() as f64;
            }
        }
        1.0
    }

    /// Learns what the latest window has cost fnpmu, now that its links have been closed.
    fn learn_fixed_cost(&mut self, worked_ns: u64) {
        let Some((before_ns, attach_ns, slow_ns)) = self.latest else {
            return;
        };
        // Other work, such as for new processes, may have come in between.
        let cost_ns = ((worked_ns - before_ns) as f64).min(6.0 * attach_ns) + slow_ns;
        self.fixed_ns = Some(self.fixed_ns.map_or(cost_ns, |it| 0.7 * it + 0.3 * cost_ns));
    }
}

impl Governor {
    /// Lets two windows come at once, since what has just been lowered has no estimate before.
    pub(super) fn hasten_windows(&mut self, machine: &dyn Machine) {
        let debt_ns = self.accounts.overshoot_ns();
        self.update_accounts(machine);
        let overshoot_ns = self.accounts.overshoot_ns();
        let credit_ns = &mut self.accounts.credit_ns;
        *credit_ns = match overshoot_ns > 0.0 {
            true if debt_ns > 0.0 => *credit_ns,
            true => -overshoot_ns,
            false => f64::MAX,
        };
    }

    /// What attaching and detaching the next window should cost. The first is guessed to have half
    /// of the target's probes, in the processes of one class.
    fn fixed_cost_ns(&self, machine: &dyn Machine) -> f64 {
        self.windows.fixed_ns.unwrap_or_else(|| {
            let classes = machine.linked_processes().len().div_ceil(MOST_PROCESSES);
            let share = self.windowed as f64 / self.functions.len().max(1) as f64;
            machine.detach_ns() * share / 2.0 / classes.max(1) as f64
        })
    }

    /// What the hits of the next window should cost.
    fn planned_hits_ns(&self, machine: &dyn Machine) -> f64 {
        let fixed_ns = self.fixed_cost_ns(machine);
        let per_period_ns = (self.accounts.rate() - self.review.steady_load) * PERIOD_NS;
        let cap_ns = self.accounts.cap_ns();
        let hits_ns = (WORTH * fixed_ns).max(per_period_ns - fixed_ns);
        hits_ns.clamp(0.01 * cap_ns, MOST_HITS * cap_ns)
    }

    /// What the probes cost while a window is attached in all processes, beyond the steady ones.
    fn window_load(&self) -> f64 {
        let windowed = self.functions.values().filter(|it| it.is_windowed());
        let functions: f64 = windowed.map(|it| it.demand().in_window(it.level)).sum();
        let hooks = self.hooks.load.cpus() + self.accounts.hook_for_strangers();
        functions + if self.hooks.is_steady { 0.0 } else { hooks }
    }

    /// Takes the window's next step if that is due, and returns when the one after is.
    pub(super) fn advance_window(&mut self, machine: &mut dyn Machine) -> Option<u64> {
        let now_ns = machine.now_ns();
        let Some(window) = &mut self.windows.attached else {
            return self.needs_windows().then(|| self.attach_when_due(machine));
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
                self.windows.linger_ns +=
                    0.3 * ((now_ns - since_ns) as f64 - self.windows.linger_ns);
                self.close_window(machine);
                self.accounts.update(machine, true, true);
                Some(self.windows.earliest_ns.max(machine.now_ns()))
            }
        }
    }

    /// Attaches a window if it can be paid for, and returns when to look again.
    fn attach_when_due(&mut self, machine: &mut dyn Machine) -> u64 {
        let now_ns = machine.now_ns();
        if now_ns < self.windows.earliest_ns {
            return self.windows.earliest_ns;
        }
        let fixed_ns = self.fixed_cost_ns(machine);
        let room_ns = self.accounts.room_ns(self.review.steady_load);
        // Better a short window than none while a burst is in the ledgers.
        let planned_ns = self.planned_hits_ns(machine);
        let hits_ns = ((room_ns - fixed_ns) / OVERRUN).clamp(fixed_ns.min(planned_ns), planned_ns);
        let cost_ns = fixed_ns + hits_ns;
        self.accounts.credit_ns = self.accounts.credit_ns.min(2.5 * cost_ns);
        let lack_ns = self.windows.eagerness * cost_ns - self.accounts.credit_ns;
        // A window that ten seconds cannot pay for comes when they have cost little else.
        let needed_ns = (fixed_ns + hits_ns).min(0.6 * self.accounts.cap_ns());
        let has_room = room_ns >= needed_ns && hits_ns >= 0.002 * self.accounts.cap_ns();
        if lack_ns > 0.0 || !has_room || machine.is_congested() || self.review.is_unsettled() {
            let gain = (self.accounts.rate() - self.review.steady_load).max(1e-9);
            let wait_ns = (lack_ns / gain).clamp(0.2 * PERIOD_NS, 4.0 * PERIOD_NS);
            return now_ns + (wait_ns * (1.0 + 0.2 * self.windows.random.f64())) as u64;
        }

        let share = self.windows.choose_class(&machine.linked_processes());
        let load = share * self.window_load();
        let length_ns = (hits_ns / load).clamp(LENGTH_NS[0], LENGTH_NS[1]);
        let mut enclosing = self
            .functions
            .values()
            .filter(|it| it.kind == Kind::Encloses);
        let mut lead_ns = (length_ns / 20.0).max(WARM_UP_NS);
        if enclosing.any(|function| function.is_windowed()) {
            // Nothing counts inside an enclosing call that began before its probes were attached.
            machine.discard_open_calls(FunctionId::NONE);
            lead_ns = (2.0 * self.windows.linger_ns).min(length_ns).max(lead_ns);
        }
        let worked_ns = machine.spent().attach_ns;
        self.windows.learn_fixed_cost(worked_ns);
        self.windows.attached = Some(Attached {
            phase: Phase::WarmingUp { until_ns: 0 },
            class: self.windows.class,
            share,
            attached_ns: now_ns,
            length_ns,
            hits_ns,
            alarm_ns: 0,
        });
        let rearranged = self.with_probing(|probing| machine.toggle_window(probing));
        let (spent, now_ns) = (machine.spent(), machine.now_ns());
        self.windows.latest = Some((worked_ns, (spent.attach_ns - worked_ns) as f64, 0.0));
        if !rearranged.refused.is_empty() {
            self.close_window(machine);
            return self.windows.earliest_ns;
        }
        let until_ns = now_ns + lead_ns as u64;
        if let Some(window) = &mut self.windows.attached {
            (window.phase, window.attached_ns) = (Phase::WarmingUp { until_ns }, now_ns);
            window.alarm_ns = spent.metered_ns + hits_ns as u64;
            machine.set_alarm(window.alarm_ns);
        }
        until_ns
    }

    fn open_window(&mut self, machine: &mut dyn Machine) -> u64 {
        let start = self.read_window_edge(machine);
        let Some(window) = &mut self.windows.attached else {
            return start.now_ns;
        };
        if self.windowed > 0 {
            machine.admit(Some(window.class));
        }
        let until_ns = start.now_ns + window.length_ns as u64;
        let planned_ns = window.hits_ns + self.review.steady_load * window.length_ns;
        window.alarm_ns = start.metered_ns + (OVERRUN * planned_ns) as u64;
        machine.set_alarm(window.alarm_ns);
        window.phase = Phase::Open { until_ns, start };
        until_ns
    }

    /// Ends the time in which new calls are measured, and learns from it.
    fn end_admission(&mut self, machine: &mut dyn Machine) {
        let Some(window) = &mut self.windows.attached else {
            return;
        };
        let since_ns = machine.now_ns();
        let phase = std::mem::replace(&mut window.phase, Phase::Lingering { since_ns });
        let Phase::Open { start, .. } = phase else {
            return;
        };
        if self.windowed > 0 {
            machine.admit(None);
        }
        window.alarm_ns = machine.spent().metered_ns + (window.hits_ns / 2.0) as u64;
        let share = window.share;
        self.windows.watched_ns += (share * (since_ns - start.now_ns) as f64) as u64;
        self.take_sample(&start, since_ns, share, machine);
    }

    /// Takes the window's probes off, if there is one.
    pub(super) fn close_window(&mut self, machine: &mut dyn Machine) {
        self.end_admission(machine);
        let Some(window) = self.windows.attached.take() else {
            return;
        };
        let now_ns = machine.now_ns();
        let watched_ns = window.share * (now_ns - window.attached_ns) as f64;
        self.read_window_loads(watched_ns, machine);
        self.cut_off_open_calls(machine);
        let rearranged = self.with_probing(|probing| machine.toggle_window(probing));
        let load = (window.share * self.window_load()).min(self.accounts.cpus());
        let slow_ns = self.charge_slow_detaches(&rearranged, load);

        let windows = &mut self.windows;
        tracing::debug!(
            "a window of {:.1} ms was attached for {:.1} ms, with {:.1} ms planned for hits and {:.1} ms for attaching",
            window.length_ns / 1e6,
            (now_ns - window.attached_ns) as f64 / 1e6,
            window.hits_ns / 1e6,
            windows.fixed_ns.unwrap_or(0.0) / 1e6,
        );
        if let Some((_, attach_ns, latest_slow_ns)) = &mut windows.latest {
            *latest_slow_ns = slow_ns;
            windows.fixed_ns.get_or_insert(2.0 * *attach_ns + slow_ns);
        }
        // Random gaps cannot fall into step with a periodic load.
        let gap_ns = (PERIOD_NS - window.length_ns).max(PERIOD_NS / 5.0);
        windows.earliest_ns = now_ns + (gap_ns * (0.5 + windows.random.f64())) as u64;
        windows.eagerness = 0.5 + windows.random.f64();
    }

    /// Has the loads of all that is on only in windows take in their meters.
    fn read_window_loads(&mut self, watched_ns: f64, machine: &dyn Machine) {
        let now_ns = machine.now_ns();
        let growth = |read_ns: &mut u64, ns: u64| (ns - std::mem::replace(read_ns, ns)) as f64;
        for (id, function) in self.functions.iter_mut().filter(|(_, it)| it.is_windowed()) {
            let (meter, read) = (machine.meter(*id), &mut function.read);
            let others_ns = growth(&mut read.others_ns, meter.others_ns);
            function.others.add(others_ns, watched_ns, now_ns);
            if function.level == crate::model::Level::Sampled {
                let entries_ns = growth(&mut read.entries_ns, meter.entries_ns);
                function.entries.add(entries_ns, watched_ns, now_ns);
                let calls = growth(&mut function.read_calls, meter.calls());
                function.calls.add(calls, watched_ns, now_ns);
            }
        }
        if !self.hooks.is_steady {
            let meter_ns = machine.meter(FunctionId::NONE).others_ns;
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
