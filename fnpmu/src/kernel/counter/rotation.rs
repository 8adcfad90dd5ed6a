//! Shares the hardware counters among events, and wins back those lost to other tools.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::LaneSink;
use super::packing::{pack, union};

/// The first round is quick, so that a short run sees every event. Each one after is twice as long.
const FIRST_TURN: Duration = Duration::from_millis(5);
const TURN: Duration = Duration::from_millis(100);
/// Packing stops every hardware event for a moment, so tries that gain nothing become rare.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(64);

/// Lanes, switched on all CPUs at once.
pub trait Switchboard {
    fn set_enabled(&self, lanes: u8, enabled: bool) -> Result<()>;
    /// Those of the enabled `lanes` that have no counter on some CPU.
    fn evicted(&self, lanes: u8) -> u8;
}

#[derive(Debug)]
pub struct Rotation {
    sets: Vec<u8>,
    turns: Vec<u8>,
    /// Turns that have ended.
    elapsed_turns: usize,
    running: u8,
    /// Lanes that are off until the next packing.
    lost: u8,
    /// Both are unset until the first `advance`, when measuring begins.
    turn_ends: Option<Instant>,
    packed_at: Option<Instant>,
    retry: Duration,
    jitter: RandomState,
}

impl Rotation {
    /// Packs `sets`, whose lanes must be disabled, and enables the first turn.
    pub fn start(sets: Vec<u8>, board: &impl Switchboard) -> Result<Self> {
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
        };
        rotation.pack(board)?;
        rotation.enable_turn(board)?;
        if rotation.lost != 0 {
            rotation.retry = FIRST_RETRY;
        }
        Ok(rotation)
    }

    pub fn running(&self) -> u8 {
        self.running
    }

    pub fn lost(&self) -> u8 {
        self.lost
    }

    /// Lanes that miss some turns.
    pub fn rotating(&self) -> u8 {
        let always = self.turns.iter().fold(u8::MAX, |all, turn| all & turn);
        union(&self.turns) & !always & !self.lost
    }

    /// Stops the running lanes that have lost their counter.
    pub fn check(&mut self, board: &impl Switchboard, sink: &mut dyn LaneSink) -> Result<()> {
        let evicted = board.evicted(self.running);
        self.stop(evicted, board, sink)?;
        self.lose(evicted);
        Ok(())
    }

    /// Does what is due, and tells when more will be.
    pub fn advance(
        &mut self,
        now: Instant,
        board: &impl Switchboard,
        sink: &mut dyn LaneSink,
    ) -> Result<Option<Instant>> {
        self.packed_at.get_or_insert(now);
        let repack = self.next_packing().is_some_and(|due| now >= due);
        if repack {
            self.stop(self.running, board, sink)?;
            self.pack(board)?;
            self.packed_at = Some(now);
            self.retry = LAST_RETRY.min(self.retry * 2);
        }
        if repack || self.turn_ends.is_some_and(|end| now >= end) {
            self.turn_ends = None;
            self.elapsed_turns = self.elapsed_turns.wrapping_add(1);
            self.stop(self.running & !self.turn(), board, sink)?;
            let started = self.enable_turn(board)?;
            if started != 0 {
                sink.start(started)?;
            }
            // A new event can push out one that was running.
            self.check(board, sink)?;
        }
        if self.turns.len() > 1 && self.turn_ends.is_none() {
            self.turn_ends = Some(now + self.turn_length());
        }
        Ok(self.turn_ends.into_iter().chain(self.next_packing()).min())
    }

    /// Counters may have come free, so anything short of a perfect fit is tried again.
    fn next_packing(&self) -> Option<Instant> {
        let imperfect = self.lost != 0 || self.turns.len() > 1;
        self.packed_at
            .filter(|_| imperfect)
            .map(|at| at + self.retry)
    }

    fn pack(&mut self, board: &impl Switchboard) -> Result<()> {
        self.turns = pack(&self.sets, |lanes| -> Result<bool> {
            board.set_enabled(lanes, true)?;
            let fits = board.evicted(lanes) == 0;
            board.set_enabled(lanes, false)?;
            Ok(fits)
        })?;
        self.lost = union(&self.sets) & !union(&self.turns);
        Ok(())
    }

    fn turn(&self) -> u8 {
        let index = self.elapsed_turns.checked_rem(self.turns.len());
        index.map_or(0, |index| self.turns[index] & !self.lost)
    }

    /// Returns the lanes that began to run.
    fn enable_turn(&mut self, board: &impl Switchboard) -> Result<u8> {
        let new = self.turn() & !self.running;
        board.set_enabled(new, true)?;
        let evicted = board.evicted(new);
        board.set_enabled(evicted, false)?;
        self.lose(evicted);
        self.running |= new & !evicted;
        Ok(new & !evicted)
    }

    fn stop(&mut self, lanes: u8, board: &impl Switchboard, sink: &mut dyn LaneSink) -> Result<()> {
        if lanes != 0 {
            sink.stop(lanes)?;
            self.running &= !lanes;
            board.set_enabled(lanes, false)?;
        }
        Ok(())
    }

    fn lose(&mut self, lanes: u8) {
        if lanes != 0 {
            self.lost |= lanes;
            self.retry = FIRST_RETRY;
        }
    }

    /// Within a quarter of the nominal length, so that no periodic workload keeps step with it.
    fn turn_length(&self) -> Duration {
        let round = (self.elapsed_turns / self.turns.len()).min(16);
        let percent = 75 + (self.jitter.hash_one(self.elapsed_turns) % 51) as u32;
        TURN.min(FIRST_TURN * (1 << round)) * percent / 100
    }
}
