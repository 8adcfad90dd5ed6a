//! The reasons for `top` to end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Quit,
    Signal,
    TimeUp,
    SourceEnded,
}

pub struct Stop {
    signalled: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Stop {
    pub fn after(duration: Option<Duration>) -> Self {
        let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
        Self {
            signalled: Arc::default(),
            deadline,
        }
    }

    /// Also stops at SIGHUP, SIGINT or SIGTERM. Other handlers of these signals still run.
    pub fn or_on_signal(self) -> io::Result<Self> {
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&self.signalled))?;
        }
        Ok(self)
    }

    pub fn due(&self) -> Option<StopReason> {
        if self.signalled.load(Ordering::Relaxed) {
            return Some(StopReason::Signal);
        }
        (Instant::now() >= self.deadline?).then_some(StopReason::TimeUp)
    }
}
