//! The real kernel, as a target's links and its budget see it.

use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::FunctionId;
use procfs::{CurrentSI, KernelStats};

use super::usage::ProcessClocks;
use crate::budget::{
    FunctionMeter, Machine, PidClass, Probing, Rearranged, Spent, Usage, crowding,
};
use crate::collect::links::{Host, Inodes, Kernel, LinkRequest, Links, Outcome};
use crate::collect::placement::File;
use crate::kernel::{
    AttachPoint, Guards, Link, Prices, ProbeScope, Prober, SharedState, Urgency, monotonic_ns,
    thread_cpu_ns,
};
use crate::model::Level;

/// What attaches one target's probes.
pub(super) struct Tools {
    pub prober: Prober,
    pub guards: Guards,
    pub shared_state: Arc<SharedState>,
}

/// The real [`Kernel`].
pub(super) struct Attacher<'a> {
    pub tools: &'a Tools,
    pub close: &'a mut dyn FnMut(File, Link, Urgency),
    /// How many handles are waiting to be closed, in all targets.
    pub backlog: usize,
    /// The CPU time that it has spent on guards.
    pub guarding_ns: u64,
}

impl Kernel for Attacher<'_> {
    type Link = Link;

    fn attach(&mut self, request: &LinkRequest, scope: ProbeScope, tag: u64) -> Result<Link> {
        let Tools { prober, guards, .. } = self.tools;
        match request {
            LinkRequest::Guard(guard) => {
                let began_ns = thread_cpu_ns();
                let link = guards.attach(guard, scope);
                self.guarding_ns += thread_cpu_ns() - began_ns;
                link
            }
            LinkRequest::Points {
                program,
                file,
                points,
            } => {
                let points = points.iter().map(|point| AttachPoint {
                    offset: point.offset,
                    semaphore: point.kernel_semaphore(),
                    probe: point.probe.tagged(tag),
                    epilogue: point.epilogue,
                    operands: point.operands,
                });
                prober.attach(*program, file.0.file(), &Vec::from_iter(points), scope)
            }
        }
    }

    fn close(&mut self, file: File, link: Link, urgency: Urgency) -> usize {
        let slow = link.perf_events();
        self.backlog += slow;
        (self.close)(file, link, urgency);
        slow
    }

    fn forget_open_calls(&mut self, function: FunctionId) {
        self.tools.shared_state.discard_open_calls(function);
    }

    fn uses_perf_events(&self, scope: ProbeScope) -> bool {
        let prober = &self.tools.prober;
        !prober.has_uprobe_multi() || prober.ties_to_thread(scope)
    }
}

/// What the real [`Machine`] keeps between calls.
#[derive(Default)]
pub(super) struct State {
    /// The CPU time that fnpmu has spent on the target's probes.
    pub attach_ns: u64,
    /// Whether the first probes are attached. Attaching those is not charged.
    pub has_started: bool,
    /// The CPU time that attaching them has taken, without their guards.
    starting_ns: u64,
    /// Its share of what the switch hook would have added to the host's switches, and their count by then.
    host_switches_ns: u64,
    host_switches: Option<u64>,
    pub is_budgeted: bool,
    pub has_surveyed: bool,
    pub prices: Prices,
    pub clocks: ProcessClocks,
    is_unhooked: bool,
    has_warned: bool,
}

/// A target's links, with the means to change them.
pub(super) struct Attached<'a> {
    pub links: &'a mut Links<Link>,
    pub attacher: Attacher<'a>,
    pub inodes: &'a mut Inodes,
    pub state: &'a mut State,
    /// See [`Machine::hook_burden`].
    pub hook_burden: f64,
    /// What [`Self::clock_ns`] read when the work that is being charged began.
    pub began_ns: Option<u64>,
}

impl Attached<'_> {
    pub fn with_host<T>(
        &mut self,
        act: impl FnOnce(&mut Links<Link>, &mut Host<Attacher>) -> T,
    ) -> T {
        let (kernel, inodes) = (&mut self.attacher, &mut *self.inodes);
        act(self.links, &mut Host { kernel, inodes })
    }

    /// Like reading the maps, this costs the target nothing and is not charged.
    fn read_clocks<T>(&mut self, read: fn(&mut ProcessClocks) -> T) -> T {
        let began_ns = thread_cpu_ns();
        let reading = read(&mut self.state.clocks);
        if let Some(charged_from_ns) = &mut self.began_ns {
            *charged_from_ns += thread_cpu_ns() - began_ns;
        }
        reading
    }

    pub fn shared_state(&self) -> &SharedState {
        &self.attacher.tools.shared_state
    }

    /// The thread's CPU time, without what the verifier has taken to load programs.
    fn clock_ns(&self) -> u64 {
        thread_cpu_ns().wrapping_sub(self.attacher.tools.prober.loading_ns())
    }

    /// Runs `work`, and charges the target's budget for it unless the target is still starting.
    pub fn charged<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let began_ns = self.clock_ns();
        if !self.state.has_started {
            let result = work(self);
            let guarding_ns = std::mem::take(&mut self.attacher.guarding_ns);
            self.state.starting_ns += self.clock_ns().wrapping_sub(began_ns) - guarding_ns;
            return result;
        }
        self.began_ns = Some(began_ns);
        let result = work(self);
        (self.state.attach_ns, self.began_ns) = (self.spent().attach_ns, None);
        result
    }

    /// Prices hits by how many processes have a link on each instruction.
    pub fn update_prices(&self, window: Option<PidClass>) {
        let (pids, class) = (self.linked_processes(), window.unwrap_or(PidClass::ALL));
        let links = pids.iter().filter(|pid| class.contains(**pid)).count();
        self.shared_state()
            .set_prices(self.state.prices, crowding(links));
    }

    /// Changes links by `act`. The programs trust the hooks only while all of them are on.
    fn change(
        &mut self,
        probing: &Probing,
        act: impl FnOnce(&mut Links<Link>, &mut Host<Attacher>) -> Outcome,
    ) -> Rearranged {
        let needs_hooks = probing.has_steady_hooks || probing.has_window_hooks;
        if !needs_hooks {
            self.state.is_unhooked = true;
            self.shared_state().set_hooked(false);
        }
        // Attaching the hook can wait for a grace period (`tracepoint_add_func` in
        // kernel/tracepoint.c), in which a window's probes must not trap yet.
        let prober = &self.attacher.tools.prober;
        let hooked = needs_hooks.then(|| prober.hook_switches(true));
        let outcome = self.with_host(act);
        self.update_prices(probing.window);
        let hooked = hooked.unwrap_or_else(|| prober.hook_switches(false));
        if needs_hooks && hooked.is_ok() && std::mem::take(&mut self.state.is_unhooked) {
            self.shared_state().set_hooked(true);
        }
        let refusal = outcome.refused.first().map(|(_, error)| error);
        if let Some(error) = hooked.as_ref().err().or(refusal)
            && !std::mem::replace(&mut self.state.has_warned, true)
        {
            tracing::warn!(
                "cannot put back probes that the budget took off, and will keep trying: {error:#}"
            );
        }
        Rearranged {
            slow_detaches: outcome.slow_detaches,
            refused: outcome.refused.iter().map(|(it, _)| it.function).collect(),
        }
    }
}

impl Machine for Attached<'_> {
    fn now_ns(&self) -> u64 {
        monotonic_ns()
    }

    fn spent(&self) -> Spent {
        let under_way = self.began_ns.map(|it| self.clock_ns().wrapping_sub(it));
        Spent {
            metered_ns: self.shared_state().metered_ns(),
            attach_ns: self.state.attach_ns + under_way.unwrap_or(0),
        }
    }

    fn meter(&self, function: FunctionId) -> FunctionMeter {
        self.shared_state().meter(function)
    }

    fn usage(&mut self) -> Usage {
        self.read_clocks(ProcessClocks::read)
    }

    fn queueing(&mut self) -> f64 {
        self.read_clocks(ProcessClocks::queueing)
    }

    fn host_switches_ns(&mut self) -> u64 {
        let state = &mut *self.state;
        let count = KernelStats::current().map(|stats| stats.ctxt).ok();
        let before = std::mem::replace(&mut state.host_switches, count);
        let switches = count.zip(before).map_or(0, |(now, before)| now - before);
        let sharers = self.attacher.tools.prober.hook_sharers();
        state.host_switches_ns += switches * state.prices.switch.stranger / u64::from(sharers);
        state.host_switches_ns
    }

    fn hook_burden(&self) -> f64 {
        self.hook_burden
    }

    fn cold_hit_ns(&self) -> u64 {
        self.state.prices.cold
    }

    fn stepped_hit_ns(&self) -> u64 {
        self.state.prices.hit.stepped
    }

    fn processes(&self) -> usize {
        self.state.clocks.count()
    }

    fn detach_ns(&self) -> f64 {
        self.state.starting_ns as f64
    }

    fn linked_processes(&self) -> Vec<u32> {
        self.links.linked_processes()
    }

    fn is_congested(&self) -> bool {
        !self.attacher.tools.prober.has_uprobe_multi() && self.attacher.backlog > 0
    }

    fn set_alarm(&mut self, metered_ns: u64) {
        self.shared_state().set_alarm(metered_ns);
    }

    fn set_level(&mut self, function: FunctionId, level: Level) {
        self.shared_state()
            .set_level(function, level, self.state.is_budgeted);
    }

    fn admit(&mut self, processes: Option<PidClass>) {
        self.shared_state().admit(processes);
    }

    fn discard_open_calls(&mut self, function: FunctionId) {
        self.shared_state().discard_open_calls(function);
    }

    fn rearrange(&mut self, probing: &Probing) -> Rearranged {
        self.change(probing, |links, host| links.rearrange(probing, host))
    }

    fn toggle_window(&mut self, probing: &Probing) -> Rearranged {
        self.change(probing, |links, host| links.toggle_window(probing, host))
    }
}
