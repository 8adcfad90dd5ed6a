//! Tells systemd how the daemon is doing. Without `NOTIFY_SOCKET` nothing is sent.

use std::fmt::Display;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use super::daemon::Snapshots;
use crate::server::{Health, STALE_AFTER_INTERVALS};

/// Reports that the daemon is ready, then feeds the watchdog for as long as snapshots come and the
/// daemon is healthy. So one that hangs or has lost a thread is restarted, though HTTP still answers.
pub async fn report_progress(mut snapshots: Snapshots, health: Health, interval: Duration) {
    let _panic_guard = health.guard("notifies systemd");
    notify_off_runtime(NotifyState::Ready).await;
    let Some(period) = sd_notify::watchdog_enabled().filter(|period| !period.is_zero()) else {
        return;
    };
    let shortest = interval * STALE_AFTER_INTERVALS;
    if period < shortest {
        // `NotifyState::WatchdogUsec` has 32 bits, which hold only 71 minutes.
        let longer = format!("WATCHDOG_USEC={}", shortest.as_micros());
        notify_off_runtime(longer).await;
    }
    while snapshots.changed().await.is_ok() {
        match health.problem(Instant::now()) {
            None => notify_off_runtime(NotifyState::Watchdog).await,
            Some(problem) => tracing::error!("{problem}"),
        }
        tokio::time::sleep(period / 4).await;
        snapshots.mark_unchanged();
    }
}

pub fn report_stopping() {
    notify(NotifyState::Stopping);
}

/// Sending blocks while systemd's queue is full, which must not delay a scrape.
async fn notify_off_runtime(state: impl Display + Send + 'static) {
    // This fails only when the runtime is shutting down.
    let _ = tokio::task::spawn_blocking(move || notify(state)).await;
}

fn notify(state: impl Display) {
    if let Err(error) = sd_notify::notify(&[NotifyState::Custom(&state.to_string())]) {
        let socket = std::env::var_os("NOTIFY_SOCKET").unwrap_or_default();
        tracing::warn!("cannot send {state} to systemd at {socket:?}: {error}");
    }
}
