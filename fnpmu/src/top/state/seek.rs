//! Pausing, and moving through time.

use super::{Origin, Pause, State};
use crate::store::recording::Recording;
use crate::top::history::History;

/// After a jump in a recording, this many intervals are read first, to fill the charts.
const PRELOADED: usize = 30;

impl State {
    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    /// The number of the interval on show, from 1.
    pub fn position(&self) -> usize {
        let (_, moment) = self.moment();
        moment
    }

    /// How many intervals have come after the one on show.
    pub fn behind(&self) -> usize {
        self.live.last().saturating_sub(self.position())
    }

    pub(super) fn moment(&self) -> (&History, usize) {
        match &self.paused {
            Some(pause) => (&pause.history, pause.moment),
            None => (&self.live, self.live.last()),
        }
    }

    fn pause_at_newest(&mut self) {
        let (history, moment) = (self.live.clone(), self.live.last());
        self.paused = Some(Pause { history, moment });
    }

    /// Pauses or resumes. A live view resumes in the present, and a recording where it is.
    pub(super) fn toggle_pause(&mut self) {
        match self.paused.take() {
            None => self.pause_at_newest(),
            Some(Pause { moment, .. }) if self.origin.is_recording() => {
                self.seek_to = self.seek_to.or(Some(moment))
            }
            Some(_) => self.refresh(),
        }
    }

    /// Pauses at another moment, as far as the history reaches.
    pub(super) fn seek(&mut self, by: isize) {
        let (kept, now) = self.moment();
        let wanted = self.seek_to.unwrap_or(now).saturating_add_signed(by).max(1);
        let is_kept = wanted <= kept.last();
        let history = if is_kept { kept } else { &self.live }.clone();
        let moment = wanted.max(history.first()).min(history.last());
        self.paused = Some(Pause { history, moment });
        match self.origin {
            Origin::Recording { length } if moment != wanted.min(length) => {
                self.seek_to = Some(wanted.min(length))
            }
            _ => {
                self.seek_to = None;
                self.refresh();
            }
        }
    }

    pub(super) fn jump_to_tenth(&mut self, tenth: usize) {
        if let Origin::Recording { length } = self.origin {
            self.seek_to = Some(1 + length * tenth / 10);
        }
    }

    /// Reads the moment that a key has asked for, or else the next one if that `is_due`. Returns
    /// whether the view has changed.
    pub fn play(&mut self, recording: &mut Recording, is_due: bool) -> bool {
        let next = self.live.last() + 1;
        let plays = is_due && !self.is_paused() && next <= recording.count();
        let Some(wanted) = self.seek_to.take().or(plays.then_some(next)) else {
            return false;
        };
        if !(self.live.last()..next + PRELOADED).contains(&wanted) {
            self.live = History::after(wanted.saturating_sub(PRELOADED));
        }
        let read = (self.live.last()..wanted).try_for_each(|index| {
            self.live
                .record(recording.snapshot(index)?.into(), &mut self.smoother);
            anyhow::Ok(())
        });
        if let Err(error) = &read {
            self.source_error = Some(format!("{error:#}"));
        }
        if self.is_paused() || read.is_err() {
            self.pause_at_newest();
        }
        self.refresh();
        true
    }
}
