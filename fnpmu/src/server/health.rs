//! Whether the daemon is healthy: its snapshots keep coming, and none of its threads has died.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::text::time::format_duration;

/// A snapshot is stale once this many intervals have passed without a newer one.
pub const STALE_AFTER_INTERVALS: u32 = 3;
/// No younger snapshot is stale, since a reload can take the collector a few seconds.
const LEAST_STALE_AGE: Duration = Duration::from_secs(10);

/// All clones share one state.
#[derive(Clone)]
pub struct Health {
    stale_age: Duration,
    state: Arc<Mutex<State>>,
}

struct State {
    published_at: Instant,
    /// The job of the first thread or task that has died.
    dead: Option<&'static str>,
}

/// Makes the daemon unhealthy for good if the thread or task that holds it panics.
pub struct PanicGuard {
    health: Health,
    job: &'static str,
}

impl Health {
    /// The health of a daemon that has just published a snapshot, and does so every `interval`.
    pub fn new(interval: Duration) -> Self {
        let state = State {
            published_at: Instant::now(),
            dead: None,
        };
        Self {
            stale_age: LEAST_STALE_AGE.max(interval * STALE_AFTER_INTERVALS),
            state: Arc::new(Mutex::new(state)),
        }
    }

    pub fn note_snapshot(&self) {
        self.state().published_at = Instant::now();
    }

    /// `job` completes the words "the thread that".
    pub fn guard(&self, job: &'static str) -> PanicGuard {
        let health = self.clone();
        PanicGuard { health, job }
    }

    /// Says what is wrong at the time `now`, if anything is.
    pub fn problem(&self, now: Instant) -> Option<String> {
        let state = self.state();
        if let Some(job) = state.dead {
            return Some(format!("The thread that {job} has crashed: restart fnpmu."));
        }
        let age = now.saturating_duration_since(state.published_at);
        (age > self.stale_age).then(|| {
            let age = format_duration(Duration::from_secs(age.as_secs()));
            format!("The collector has made no snapshot for {age}.")
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.health.state().dead.get_or_insert(self.job);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_stale_after_three_intervals_or_ten_seconds() {
        for (interval, fresh, stale) in [(1, 9, 11), (60, 179, 181)] {
            let start = Instant::now();
            let health = Health::new(Duration::from_secs(interval));
            assert_eq!(health.problem(start + Duration::from_secs(fresh)), None);
            let problem = health.problem(Instant::now() + Duration::from_secs(stale));
            assert!(problem.unwrap().contains("no snapshot"));
        }
    }

    #[test]
    fn a_task_that_panics_is_a_problem_and_one_that_ends_is_not() {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let (runtime, health) = (runtime.unwrap(), Health::new(Duration::from_hours(1)));
        for panics in [false, true] {
            let guard = health.guard("is tested");
            let _ = runtime.block_on(runtime.spawn(async move {
                let _guard = guard;
                tokio::task::yield_now().await;
                assert!(!panics);
            }));
            assert_eq!(health.problem(Instant::now()).is_some(), panics);
        }
    }
}
