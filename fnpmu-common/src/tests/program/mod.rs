//! Acts out a script: keeps the real call stacks, fires the probes, and tells the model.

mod regions;

use super::kernel::{PID, Registers, can_tail_call};
use super::machine::{CONTEXTS, Machine};
use super::model::{Completed, Model, Moment, Span};
use super::passes::Passes;
use super::script::{Action, ENCLOSING, FUNCTIONS, Room, Script, THREADS};
use crate::{Control, DropReason, EventIndex, FunctionId, FunctionState, Probe, Window};

struct Call {
    function: u32,
    sp: u64,
    return_address: u64,
    /// `None` if it cannot be counted: its entry was not recorded, or its probes came off.
    entry: Option<Moment>,
    /// Whether its entry probe fired, which is what arms a uretprobe.
    trapped: bool,
    callees: Vec<Completed>,
}

struct Program {
    machine: &'static Machine,
    model: Model,
    uretprobes: bool,
    inside: bool,
    stacks: [Vec<Call>; CONTEXTS],
    passes: [Passes; CONTEXTS],
    /// Those that were open when their threads ended.
    passes_left: usize,
    attached: [bool; FUNCTIONS as usize + 1],
    /// Each call comes from a site of its own.
    call_sites: u64,
    recorded_entries: u64,
    counted_entries: u64,
}

/// Panics where the accounting differs from the model.
pub fn perform(script: &Script) -> &'static Machine {
    let mut program = Program {
        machine: Machine::new(script.events, script.room),
        model: Model::default(),
        uretprobes: script.uretprobes,
        inside: script.inside,
        stacks: Default::default(),
        passes: Default::default(),
        passes_left: 0,
        attached: [true; _],
        call_sites: 1,
        recorded_entries: 0,
        counted_entries: 0,
    };
    let control = &program.machine.maps.control;
    control.slow_interval.set(script.slowest.into());
    for step in &script.steps {
        program.machine.begin_step(step.cpu, &step.troubles);
        program.act(step.action);
    }
    program.wind_up();
    program.model.end_interval(program.machine);
    program.model.check(program.machine);
    if script.room == Room::AMPLE {
        program.check_every_entry_is_accounted_for();
    }
    program.machine
}

fn stack_top(context: usize) -> u64 {
    (context as u64 + 1) << 32
}

impl Program {
    fn act(&mut self, action: Action) {
        let machine = self.machine;
        let thread = machine.current_thread();
        let context = thread.map(|thread| machine.state.borrow().contexts[thread]);
        match (action, thread.zip(context)) {
            (Action::Work(amount), _) => machine.work(amount),
            (Action::Switch { thread: next, lost }, _) => {
                let waiting = !machine.state.borrow().running.contains(&Some(next));
                machine.switch(waiting.then_some(next), lost);
            }
            (Action::ToggleEvent(event), _) => self.toggle_event(event),
            (Action::ToggleProbes { function }, _) => self.toggle_probes(function),
            (
                Action::Lower {
                    function,
                    is_counted,
                },
                _,
            ) => {
                let counted = FunctionState::COUNTED * u64::from(is_counted);
                self.set_flags(function, FunctionState::WINDOWED | counted);
            }
            (Action::ToggleWindow, _) => self.toggle_window(),
            (Action::EndInterval, _) => self.model.end_interval(machine),
            (_, None) => {}
            (Action::Burst { function, times }, _) => {
                for time in times {
                    self.act(Action::Call { function, gap: 32 });
                    self.act(Action::Work(time));
                    self.act(Action::Return);
                }
            }
            (Action::Cross { site, gap }, Some((thread, context))) => {
                let (sp, _) = self.new_frame(context, gap);
                self.cross(thread, context, site, sp);
            }
            (Action::Call { function, gap }, Some((_, context))) => {
                let (sp, return_address) = self.new_frame(context, gap);
                self.enter(context, function, sp, return_address);
            }
            (Action::TailCall { function }, Some((_, context))) => {
                let top = self.stacks[context].last();
                if let Some(top) = top.filter(|top| can_tail_call(top.function, function)) {
                    self.enter(context, function, top.sp, top.return_address);
                }
            }
            (Action::Return, Some((thread, context))) => self.leave(thread, context),
            (Action::PassBy { function, gap }, Some((_, context))) => {
                if self.attached[function as usize] && !self.has_uretprobes(context) {
                    let frame = self.new_frame(context, gap);
                    let hit = self.registers(context, function, Probe::BORROWED, frame);
                    crate::exit(machine, hit);
                }
            }
            (Action::Unwind { .. }, Some((_, context))) if self.has_uretprobes(context) => {}
            (Action::Unwind { frames }, Some((_, context))) => {
                for _ in 0..frames {
                    self.unwind(context);
                }
            }
            (Action::Schedule { goroutine, lost }, Some((thread, _))) => {
                self.schedule(thread, Some(THREADS + goroutine), lost);
            }
            (Action::EndThread, Some((thread, _))) => self.end_thread(thread),
        }
    }

    fn has_uretprobes(&self, context: usize) -> bool {
        self.uretprobes && context < THREADS
    }

    /// A stack pointer and a return address.
    fn new_frame(&mut self, context: usize, gap: u64) -> (u64, u64) {
        self.call_sites += 2;
        let above = self.stacks[context].last();
        (
            above.map_or(stack_top(context), |top| top.sp) - gap,
            self.call_sites,
        )
    }

    fn registers(&self, context: usize, function: u32, flags: u64, frame: (u64, u64)) -> Registers {
        // Even ones are probed on the whole file.
        let probe = Probe::new(FunctionId(function)).for_process(PID * (function % 2));
        Registers {
            probe: probe.with(flags, true).with(Probe::GO, context >= THREADS),
            sp: frame.0,
            return_address: frame.1,
            goroutine: context as u64,
        }
    }

    /// Whether `--inside` applies to the function or region.
    fn is_guarded(&self, function: u32) -> bool {
        self.inside && function != ENCLOSING
    }

    fn counts(&self, context: usize, function: u32) -> bool {
        let mut calls = self.stacks[context].iter();
        !self.is_guarded(function) || calls.any(|call| call.function == ENCLOSING)
    }

    /// An event that is off at the start is a fault of the call.
    fn as_entry(&self, mut entry: Moment) -> Moment {
        for event in 0..self.machine.events {
            let off = self.machine.maps.control.counting_since[event].get() == Control::OFF;
            entry.before.faults[EventIndex(event).quantity()] -= u64::from(off);
        }
        entry
    }

    fn around(&self, context: usize, probe: impl FnOnce()) -> Moment {
        let before = self.machine.state.borrow().truths[context];
        probe();
        let state = self.machine.state.borrow();
        Moment {
            before,
            after: state.truths[context],
            ns: state.seen_ns,
        }
    }

    fn enter(&mut self, context: usize, function: u32, sp: u64, return_address: u64) {
        let machine = self.machine;
        let mut hit = self.registers(context, function, 0, (sp, return_address));
        hit.probe = hit
            .probe
            .with(Probe::URETPROBE, self.has_uretprobes(context))
            .with(Probe::TAIL_CALLS, can_tail_call(function, FUNCTIONS))
            .with(Probe::ENCLOSES, self.inside && function == ENCLOSING)
            .with(Probe::INSIDE | Probe::BORROWED, self.is_guarded(function));
        machine
            .state
            .borrow_mut()
            .return_addresses
            .insert(sp, return_address);
        self.passes[context].probe(sp);
        let (trapped, refused) = (
            self.attached[function as usize],
            machine.maps.refused_entries(),
        );
        let mut entry = trapped.then(|| self.around(context, || crate::enter(machine, hit)));
        entry.take_if(|_| machine.maps.refused_entries() > refused);
        let state = &machine.maps.functions[function as usize];
        let is_closed = machine.maps.window.remainder.get() == Window::CLOSED;
        let unmeasured = entry.take_if(|_| state.has(FunctionState::WINDOWED) && is_closed);
        self.counted_entries +=
            u64::from(unmeasured.is_some() && state.has(FunctionState::COUNTED));
        entry.take_if(|_| !self.counts(context, function));
        self.recorded_entries += u64::from(entry.is_some());
        let entry = entry.map(|entry| self.as_entry(entry));
        let callees = Vec::new();
        self.stacks[context].push(Call {
            function,
            sp,
            return_address,
            entry,
            trapped,
            callees,
        });
    }

    /// The calls that share the top stack pointer, innermost first.
    fn pop_frame(&mut self, context: usize) -> Vec<Call> {
        let stack = &mut self.stacks[context];
        let sp = stack.last().map(|top| top.sp);
        self.machine
            .state
            .borrow_mut()
            .return_addresses
            .remove(&sp.unwrap_or(0));
        std::iter::from_fn(|| stack.pop_if(|call| Some(call.sp) == sp)).collect()
    }

    fn unwind(&mut self, context: usize) {
        let stack = &self.stacks[context];
        let mut frame = stack
            .iter()
            .filter(|call| Some(call.sp) == stack.last().map(|top| top.sp));
        // A known limit: an unwound call still encloses in Go.
        if self.inside && context >= THREADS && frame.any(|call| call.function == ENCLOSING) {
            return;
        }
        for call in self.pop_frame(context) {
            if let Some(entry) = call.entry {
                self.passes[context].lose_call(call.sp, entry.ns);
            }
            self.hand_up(context, call.callees);
        }
    }

    fn hand_up(&mut self, context: usize, completed: Vec<Completed>) {
        if let Some(caller) = self.stacks[context].last_mut() {
            caller.callees.extend(completed);
        }
    }

    fn leave(&mut self, thread: usize, context: usize) {
        let (machine, calls) = (self.machine, self.pop_frame(context));
        let uretprobes = self.has_uretprobes(context);
        let probed = calls.iter().enumerate().filter(|(_, call)| {
            self.attached[call.function as usize] && (call.trapped || !uretprobes)
        });
        let mut hits = probed.map(|(outward, call)| {
            let shared = Probe::BORROWED * u64::from(self.is_guarded(call.function));
            let flags = match outward {
                _ if uretprobes => Probe::RETURNED | shared,
                0 => shared,
                _ => Probe::BORROWED,
            };
            self.registers(
                context,
                call.function,
                flags,
                (call.sp, call.return_address),
            )
        });
        let first = hits.next();
        let exit = first.map(|hit| self.around(context, || crate::exit(machine, hit)));
        // The other functions' probes fire too, and must find nothing left to do.
        hits.for_each(|hit| crate::exit(machine, hit));

        let tid = machine.state.borrow().tids[thread];
        let mut completed = Vec::new();
        for call in calls {
            completed.extend(call.callees);
            self.passes[context].probe(call.sp);
            if let Some(span) = call.entry.zip(exit) {
                self.passes[context].complete_call(Span::between(span.0, span.1));
                completed = self
                    .model
                    .complete(machine, (tid, call.function), span, completed);
            }
        }
        self.hand_up(context, completed);
    }

    fn schedule(&mut self, thread: usize, next: Option<usize>, lost: bool) {
        let (machine, probe) = (self.machine, Probe::new(FunctionId(0)).for_process(PID));
        if !self.stacks[thread].is_empty() || self.passes[thread].count() > 0 {
            return;
        }
        let previous = machine.state.borrow().contexts[thread];
        if previous >= THREADS {
            crate::pause_goroutine(machine, probe, previous as u64);
        }
        machine.state.borrow_mut().contexts[thread] = thread;
        machine.work(333);
        let mut state = machine.state.borrow_mut();
        let Some(next) = next.filter(|next| !state.contexts.contains(next)) else {
            return;
        };
        state.contexts[thread] = next;
        if lost {
            return state.truths[next].lose_switch();
        }
        // A switch that the thread loses in this probe comes before the goroutine runs.
        let lost_switches = state.truths[next].lost_switches;
        drop(state);
        crate::resume_goroutine(machine, probe, next as u64);
        machine.state.borrow_mut().truths[next].lost_switches = lost_switches;
    }

    fn end_thread(&mut self, thread: usize) {
        self.stacks[thread].clear();
        self.passes_left += std::mem::take(&mut self.passes[thread]).count();
        self.schedule(thread, None, false);
        crate::end_thread(self.machine);
        self.machine.state.borrow_mut().tids[thread] += THREADS as u32;
    }

    fn toggle_event(&mut self, event: usize) {
        let since = &self.machine.maps.control.counting_since[event];
        let epoch = self.machine.maps.next_epoch();
        since.set(if since.get() == Control::OFF {
            epoch
        } else {
            Control::OFF
        });
        let mut state = self.machine.state.borrow_mut();
        for counters in &mut state.counters {
            counters[event] = epoch * 1_000_003;
        }
        for truth in &mut state.truths {
            truth.faults[EventIndex(event).quantity()] += 1;
        }
    }

    fn toggle_probes(&mut self, function: u32) {
        self.attached[function as usize] ^= true;
        self.set_flags(function, 0);
    }

    fn toggle_window(&self) {
        self.machine.work(1);
        let window = &self.machine.maps.window;
        window.opened_ns.set(self.machine.state.borrow().now_ns);
        window
            .remainder
            .set(Window::CLOSED - window.remainder.get());
    }

    /// Changes a function's level, and discards its open calls.
    fn set_flags(&mut self, function: u32, flags: u64) {
        // Calls that are open began strictly before this.
        self.machine.work(1);
        let now_ns = self.machine.state.borrow().now_ns;
        let state = &self.machine.maps.functions[function as usize];
        state.from_ns.set(now_ns);
        state.flags.set(flags | FunctionState::TALLIED);
        state.ended.set(state.begun.get());
        for call in self.stacks.iter_mut().flatten() {
            call.entry.take_if(|_| call.function == function);
        }
    }

    /// Ends every thread and goroutine, after which only rows and suspended frames may be left.
    fn wind_up(&mut self) {
        let machine = self.machine;
        for cpu in [1, 0] {
            machine.begin_step(cpu, &[]);
            machine.switch(None, false);
        }
        for thread in 0..THREADS {
            machine.switch(Some(thread), false);
            self.end_thread(thread);
        }
        self.attached[ENCLOSING as usize] = true;
        self.set_flags(ENCLOSING, 0);
        let thread = THREADS - 1;
        for goroutine in THREADS..CONTEXTS {
            self.schedule(thread, Some(goroutine), false);
            self.end_passes(thread, goroutine);
            // A new goroutine gets the old one's `g`.
            self.stacks[goroutine].clear();
            self.enter(goroutine, ENCLOSING, stack_top(goroutine), 0);
            self.leave(thread, goroutine);
        }
        self.end_thread(thread);
        self.free_region_stacks();
        let maps = &machine.maps;
        assert!(maps.threads.is_empty() && maps.goroutines.is_empty());
        assert!(maps.deep_frames.is_empty());
    }

    fn check_every_entry_is_accounted_for(&self) {
        let maps = &self.machine.maps;
        let mut accounted = maps.suspended.values.borrow().len() as u64;
        for row in maps.rows.values.borrow().values() {
            let dropped = |reason| row.dropped(Default::default())[reason as usize];
            accounted +=
                row.calls.get() + dropped(DropReason::Unwound) + dropped(DropReason::Detached);
        }
        assert_eq!(accounted + self.passes_left as u64, self.recorded_entries);
        let rows = maps.rows.values.borrow();
        let counted: u64 = rows
            .values()
            .map(|row| crate::unpair(&row.recursive_and_counted, [0; 2])[1])
            .sum();
        assert_eq!(counted, self.counted_entries);
        for state in &maps.functions {
            assert_eq!(state.begun, state.ended, "a window would stay open");
        }
    }
}
