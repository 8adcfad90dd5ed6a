//! Pausing, and moving through time.

use super::{Origin, State};
use crate::store::recording::Recording;
use crate::top::history::History;

/// After a jump in a recording, this many intervals are read first, to fill the charts.
const RUN_UP: usize = 30;

impl State {
    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    /// The number of the interval on show, from 1.
    pub fn position(&self) -> usize {
        self.moment().1
    }

    /// How many intervals have come after the one on show.
    pub fn behind(&self) -> usize {
        self.live.last().saturating_sub(self.position())
    }

    pub(super) fn moment(&self) -> (&History, usize) {
        match &self.paused {
            Some((history, moment)) => (history, *moment),
            None => (&self.live, self.live.last()),
        }
    }

    /// A live view resumes in the present, and a recording where it is.
    pub(super) fn toggle_pause(&mut self) {
        match self.paused.take() {
            None => self.paused = Some((self.live.clone(), self.live.last())),
            Some((_, moment)) if self.origin.is_recording() => {
                self.sought = self.sought.or(Some(moment))
            }
            Some(_) => self.refresh(),
        }
    }

    /// Pauses at another moment, as far as the history reaches.
    pub(super) fn travel(&mut self, by: isize) {
        let (kept, now) = self.moment();
        let wanted = (self.sought.unwrap_or(now).saturating_add_signed(by)).max(1);
        let history = if wanted <= kept.last() {
            kept
        } else {
            &self.live
        };
        let reached = wanted.max(history.first()).min(history.last());
        self.paused = Some((history.clone(), reached));
        match self.origin {
            Origin::Recording { length } if reached != wanted.min(length) => {
                self.sought = Some(wanted.min(length))
            }
            _ => {
                self.sought = None;
                self.refresh();
            }
        }
    }

    pub(super) fn jump_to_tenth(&mut self, tenth: usize) {
        if let Origin::Recording { length } = self.origin {
            self.sought = Some(1 + length * tenth / 10);
        }
    }

    /// Reads what a key has asked for, or else the next interval if that `is_due`. Returns
    /// whether the view has changed.
    pub fn play(&mut self, recording: &mut Recording, is_due: bool) -> bool {
        let next = self.live.last() + 1;
        let plays = is_due && !self.is_paused() && next <= recording.count();
        let Some(wanted) = self.sought.take().or(plays.then_some(next)) else {
            return false;
        };
        if !(self.live.last()..next + RUN_UP).contains(&wanted) {
            self.live = History::after(wanted.saturating_sub(RUN_UP));
        }
        let read = (self.live.last()..wanted).try_for_each(|index| {
            self.live
                .record(recording.snapshot(index)?.into(), &mut self.windows);
            anyhow::Ok(())
        });
        if let Err(error) = &read {
            self.trouble = Some(format!("{error:#}"));
        }
        if self.is_paused() || read.is_err() {
            self.paused = Some((self.live.clone(), self.live.last()));
        }
        self.refresh();
        true
    }
}
