//! Multiplexes events over the hardware counters, and wins back counters lost to other tools.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::Result;
use fnpmu_common::EventMask;

use super::CounterListener;
use super::packing::{pack, union};

/// The first turns are short, so that a short run sees every event. Each round doubles them.
const FIRST_TURN: Duration = Duration::from_millis(5);
const TURN: Duration = Duration::from_millis(100);
/// Packing stops every hardware event for a moment, so tries that gain nothing become rare.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(64);

/// Rotation's part of the tightest target's budget.
const PART: f64 = 0.25;

/// Enables and disables events on all CPUs at once.
pub trait EventSwitch {
    fn set_enabled(&self, mask: EventMask, enabled: bool) -> Result<()>;
    /// Returns those of the enabled events in `mask` that have no counter on some CPU.
    fn evicted(&self, mask: EventMask) -> EventMask;
    /// Whether these events would fit beside all that are enabled now. It evicts none.
    fn have_room(&self, mask: EventMask) -> Result<bool>;
    /// The CPU time that switching and trials have taken so far.
    fn spent(&self) -> Duration;
    /// The time that they have lasted, which includes the waits of trials.
    fn lasted(&self) -> Duration;
}

#[derive(Debug)]
pub struct Rotation {
    sets: Vec<EventMask>,
    turns: Vec<EventMask>,
    /// How many turns have ended.
    elapsed_turns: usize,
    running: EventMask,
    /// The events that are disabled until the next packing.
    lost: EventMask,
    /// This and `packed_at` are unset until the first `advance`, when measuring begins.
    turn_ends: Option<Instant>,
    packed_at: Option<Instant>,
    retry: Duration,
    jitter: RandomState,
    /// The tightest target's budget, in CPUs.
    pub budget: Option<f64>,
}

impl Rotation {
    /// Packs `sets`, whose events must be disabled, and enables the first turn.
    pub fn start(sets: Vec<EventMask>, counters: &impl EventSwitch) -> Result<Self> {
        let mut rotation = Self::planned(sets, counters)?;
        rotation.enable_turn(counters)?;
        if rotation.lost != 0 {
            rotation.retry = FIRST_RETRY;
        }
        Ok(rotation)
    }

    /// Packs `sets`, and enables nothing.
    pub fn planned(sets: Vec<EventMask>, counters: &impl EventSwitch) -> Result<Self> {
        let mut rotation = Self {
            sets,
            turns: Vec::new(),
            elapsed_turns: 0,
            running: 0,
            lost: 0,
            turn_ends: None,
            packed_at: None,
            retry: LAST_RETRY,
            jitter: RandomState::new(),
            budget: None,
        };
        rotation.pack(counters)?;
        Ok(rotation)
    }

    pub fn running(&self) -> EventMask {
        self.running
    }

    pub fn lost(&self) -> EventMask {
        self.lost
    }

    /// The events that miss some turns.
    pub fn rotating(&self) -> EventMask {
        let missed = self.turns.iter().fold(0, |all, turn| all | !turn);
        union(&self.turns) & missed & !self.lost
    }

    /// Stops the running events that have lost their counter.
    pub fn check(
        &mut self,
        counters: &impl EventSwitch,
        listener: &mut dyn CounterListener,
    ) -> Result<()> {
        let evicted = counters.evicted(self.running);
        self.stop(evicted, counters, listener)?;
        self.lose(evicted);
        Ok(())
    }

    /// Starts the next turn or packs again if that is due, and returns when to call again.
    pub fn advance(
        &mut self,
        now: Instant,
        counters: &impl EventSwitch,
        listener: &mut dyn CounterListener,
    ) -> Result<Option<Instant>> {
        self.packed_at.get_or_insert(now);
        let (spent, lasted) = (counters.spent(), counters.lasted());
        let repack = self.next_packing().is_some_and(|due| now >= due);
        if repack {
            self.stop(self.running, counters, listener)?;
            self.pack(counters)?;
            self.packed_at = Some(now);
            self.retry = LAST_RETRY.min(self.retry * 2);
        }
        if repack || self.turn_ends.is_some_and(|end| now >= end) {
            self.turn_ends = None;
            self.elapsed_turns = self.elapsed_turns.wrapping_add(1);
            self.stop(self.running & !self.turn(), counters, listener)?;
            let started = self.enable_turn(counters)?;
            if started != 0 {
                listener.start(started)?;
            }
            // A new event can push out one that was running.
            self.check(counters, listener)?;
        }
        if self.turns.len() > 1 && self.turn_ends.is_none() {
            let began = now + (counters.lasted() - lasted);
            self.turn_ends = Some(began + self.turn_length(counters.spent() - spent));
        }
        Ok(self.turn_ends.into_iter().chain(self.next_packing()).min())
    }

    /// When to pack again. Counters may come free, so all but a perfect fit is tried again.
    fn next_packing(&self) -> Option<Instant> {
        let imperfect = self.lost != 0 || self.turns.len() > 1;
        self.packed_at
            .filter(|_| imperfect)
            .map(|at| at + self.retry)
    }

    fn pack(&mut self, counters: &impl EventSwitch) -> Result<()> {
        self.turns = pack(&self.sets, |mask| counters.have_room(mask))?;
        self.lost = union(&self.sets) & !union(&self.turns);
        Ok(())
    }

    fn turn(&self) -> EventMask {
        let index = self.elapsed_turns.checked_rem(self.turns.len());
        index.map_or(0, |index| self.turns[index] & !self.lost)
    }

    /// Enables the current turn, and returns the events that began to run.
    fn enable_turn(&mut self, counters: &impl EventSwitch) -> Result<EventMask> {
        let new = self.turn() & !self.running;
        // Another tool may have come since the packing, and must not be pushed out.
        if new != 0 && !counters.have_room(new)? {
            self.lose(new);
            return Ok(0);
        }
        counters.set_enabled(new, true)?;
        let evicted = counters.evicted(new);
        counters.set_enabled(evicted, false)?;
        self.lose(evicted);
        self.running |= new & !evicted;
        Ok(new & !evicted)
    }

    fn stop(
        &mut self,
        mask: EventMask,
        counters: &impl EventSwitch,
        listener: &mut dyn CounterListener,
    ) -> Result<()> {
        if mask != 0 {
            listener.stop(mask)?;
            self.running &= !mask;
            counters.set_enabled(mask, false)?;
        }
        Ok(())
    }

    fn lose(&mut self, mask: EventMask) {
        if mask != 0 {
            self.lost |= mask;
            self.retry = FIRST_RETRY;
        }
    }

    /// The length of this turn. It varies by a quarter, so that no periodic workload keeps step.
    /// Once every event has had a turn, each is long enough to pay for its `switching`.
    fn turn_length(&self, switching: Duration) -> Duration {
        let round = (self.elapsed_turns / self.turns.len()).min(16);
        let percent = 75 + (self.jitter.hash_one(self.elapsed_turns) % 51) as u32;
        let budget = self.budget.filter(|_| round > 0);
        let repaid = budget.map(|budget| switching.as_secs_f64() / (PART * budget));
        let repaid = Duration::from_secs_f64(repaid.unwrap_or(0.0).min(LAST_RETRY.as_secs_f64()));
        TURN.min(FIRST_TURN * (1 << round)).max(repaid) * percent / 100
    }
}
