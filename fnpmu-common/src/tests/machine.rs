//! CPUs with counters, a scheduler, and the truth about who used what.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};

use super::kernel::Maps;
use super::script::{CPUS, GOROUTINES, Room, THREADS, Trouble};
use crate::{CPU, EventIndex, MAX_EVENTS, MEASURED};

pub type Values = [u64; MEASURED];

/// Threads come first, then goroutines.
pub const CONTEXTS: usize = THREADS + GOROUTINES;

/// A probe need not outlast this many preemptions.
const STORM: u32 = 3;

/// What has really happened in one context so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truth {
    pub used: Values,
    /// Mishaps that excuse leaving a quantity out.
    pub faults: Values,
    pub lost_switches: u64,
    /// How often it has left a CPU.
    pub switches: u64,
}

pub struct Machine {
    pub events: usize,
    pub maps: Maps,
    pub state: RefCell<State>,
    /// Where the current program runs.
    pub cpu: Cell<usize>,
    troubles: RefCell<VecDeque<Trouble>>,
    preemptions: Cell<u32>,
    /// The threads of the switch whose program is running. That one cannot be preempted.
    switching: Cell<Option<[Option<usize>; 2]>>,
}

pub struct State {
    pub now_ns: u64,
    /// The time that a probe saw last.
    pub seen_ns: u64,
    /// The time in this step's first reading. A probe that ends a pass and begins one has two.
    pub first_reading_ns: Option<u64>,
    /// Those of the open calls, by stack pointer. The rest of a stack is taken to be overwritten.
    pub return_addresses: HashMap<u64, u64>,
    pub counters: [[u64; MAX_EVENTS]; CPUS],
    pub running: [Option<usize>; CPUS],
    /// The context that each thread is in.
    pub contexts: [usize; THREADS],
    pub tids: [u32; THREADS],
    pub truths: [Truth; CONTEXTS],
    /// How often each thread has left a CPU, whether or not the hook has seen it.
    pub switches: [u64; THREADS],
}

/// The address of a thread's `task_struct`.
pub fn task(thread: Option<usize>) -> u64 {
    thread.map_or(0xff00, |thread| 0x100 * (thread as u64 + 1))
}

impl Truth {
    pub fn lose_switch(&mut self) {
        self.lost_switches += 1;
        self.excuse_all();
    }

    fn excuse_all(&mut self) {
        self.faults[CPU.0..]
            .iter_mut()
            .for_each(|count| *count += 1);
    }
}

impl State {
    fn truth(&mut self, thread: usize) -> &mut Truth {
        &mut self.truths[self.contexts[thread]]
    }
}

impl Machine {
    pub fn new(events: usize, room: Room) -> &'static Self {
        Box::leak(Box::new(Self {
            events,
            maps: Maps::new(room),
            state: RefCell::new(State {
                now_ns: 1 << 40,
                seen_ns: 0,
                first_reading_ns: None,
                return_addresses: HashMap::new(),
                // One CPU's counters are about to wrap.
                counters: [[1 << 33; MAX_EVENTS], [u64::MAX - 9000; MAX_EVENTS]],
                running: [Some(0), Some(1)],
                contexts: std::array::from_fn(|thread| thread),
                tids: std::array::from_fn(|thread| thread as u32 + 1),
                truths: Default::default(),
                switches: Default::default(),
            }),
            cpu: Cell::new(0),
            troubles: RefCell::default(),
            preemptions: Cell::new(0),
            switching: Cell::new(None),
        }))
    }

    pub fn begin_step(&self, cpu: usize, troubles: &[Trouble]) {
        self.cpu.set(cpu);
        self.troubles.replace(troubles.iter().copied().collect());
        self.preemptions.set(0);
        self.state.borrow_mut().first_reading_ns = None;
    }

    pub fn current_thread(&self) -> Option<usize> {
        self.state.borrow().running[self.cpu.get()]
    }

    /// Time passes on every CPU, and each counter of this one rises by another amount.
    pub fn work(&self, amount: u64) {
        let state = &mut *self.state.borrow_mut();
        state.now_ns += amount;
        for thread in state.running.into_iter().flatten() {
            state.truth(thread).used[CPU] += amount;
        }
        let cpu = self.cpu.get();
        for event in 0..MAX_EVENTS {
            let count = amount * (event as u64 + 2) + 1;
            state.counters[cpu][event] = state.counters[cpu][event].wrapping_add(count);
            if let Some(thread) = state.running[cpu] {
                state.truth(thread).used[EventIndex(event).quantity()] += count;
            }
        }
    }

    pub fn switch(&'static self, next: Option<usize>, lost: bool) {
        let previous = self.current_thread();
        let mut state = self.state.borrow_mut();
        for thread in [previous, next].into_iter().flatten().filter(|_| lost) {
            state.truth(thread).lose_switch();
        }
        if let Some(thread) = previous {
            state.switches[thread] += 1;
            state.truth(thread).switches += 1;
        }
        let seen_ns = state.seen_ns;
        drop(state);
        if !lost {
            self.switching.set(Some([previous, next]));
            crate::switch(self, task(previous), task(next), 0);
            self.switching.set(None);
            self.state.borrow_mut().seen_ns = seen_ns;
        }
        self.state.borrow_mut().running[self.cpu.get()] = next;
    }

    /// Lets the next trouble happen. False if the read of `event` fails.
    pub fn pass(&'static self, event: Option<usize>) -> bool {
        let trouble = self.troubles.borrow_mut().pop_front();
        match (trouble, event, self.switching.get()) {
            (Some(Trouble::FailedRead), Some(event), switching) => {
                let threads = switching.unwrap_or([self.current_thread(), None]);
                for thread in threads.into_iter().flatten() {
                    self.state.borrow_mut().truth(thread).faults[EventIndex(event).quantity()] += 1;
                }
                return false;
            }
            (Some(Trouble::Preempted { lost_out, lost_in }), _, None) => {
                self.preempt(lost_out, lost_in);
            }
            _ => {}
        }
        true
    }

    /// The kernel keeps a preempted probe on its CPU.
    fn preempt(&'static self, lost_out: bool, lost_in: bool) {
        let thread = self.current_thread().unwrap();
        self.switch(None, lost_out);
        self.work(7777);
        self.switch(Some(thread), lost_in);
        self.preemptions.set(self.preemptions.get() + 1);
        if self.preemptions.get() >= STORM {
            self.state.borrow_mut().truth(thread).excuse_all();
        }
    }
}
