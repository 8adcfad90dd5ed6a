//! Tells systemd how the daemon is doing. Without `NOTIFY_SOCKET` nothing is sent.

use std::time::Duration;

use sd_notify::NotifyState;

use super::daemon::Snapshots;

/// The watchdog's period must hold this many drains.
const DRAINS_PER_PERIOD: u32 = 3;

/// Reports that the daemon is ready, then feeds the watchdog for as long as snapshots come.
/// So a collector that hangs is restarted, though HTTP still answers.
pub async fn report_progress(mut snapshots: Snapshots, interval: Duration) {
    notify(NotifyState::Ready);
    let Some(period) = sd_notify::watchdog_enabled().filter(|period| !period.is_zero()) else {
        return;
    };
    let shortest = interval * DRAINS_PER_PERIOD;
    if period < shortest {
        // `NotifyState::WatchdogUsec` has 32 bits, which hold only 71 minutes.
        let longer = format!("WATCHDOG_USEC={}", shortest.as_micros());
        notify(NotifyState::Custom(&longer));
    }
    while snapshots.changed().await.is_ok() {
        notify(NotifyState::Watchdog);
        tokio::time::sleep(period / 4).await;
        snapshots.mark_unchanged();
    }
}

pub fn report_stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState) {
    // Sending blocks while systemd's queue is full, which must not delay a scrape.
    let send = || sd_notify::notify(std::slice::from_ref(&state));
    if let Err(error) = tokio::task::block_in_place(send) {
        let socket = std::env::var_os("NOTIFY_SOCKET").unwrap_or_default();
        tracing::warn!("cannot send {state} to systemd at {socket:?}: {error}");
    }
}
