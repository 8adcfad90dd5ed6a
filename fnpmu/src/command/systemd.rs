//! Tells systemd how the daemon is doing. Without `NOTIFY_SOCKET` it does nothing.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use super::daemon::Snapshots;

/// The watchdog's period must hold this many drains.
const DRAINS_PER_PERIOD: u32 = 3;

/// Reports that the daemon is ready, then feeds the watchdog for as long as snapshots come.
/// So a collector that hangs is restarted, though HTTP still answers.
pub async fn report_progress(mut snapshots: Snapshots, interval: Duration) {
    notify("READY=1");
    let Some(period) = watchdog_period() else {
        return;
    };
    let shortest = interval * DRAINS_PER_PERIOD;
    if period < shortest {
        notify(&format!("WATCHDOG_USEC={}", shortest.as_micros()));
    }
    while snapshots.changed().await.is_ok() {
        notify("WATCHDOG=1");
        tokio::time::sleep(period / 4).await;
        snapshots.mark_unchanged();
    }
}

pub fn report_stopping() {
    notify("STOPPING=1");
}

fn watchdog_period() -> Option<Duration> {
    let number = |name| env::var(name).ok()?.parse::<u64>().ok();
    let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
    let micros = number("WATCHDOG_USEC").filter(|micros| is_ours && *micros > 0);
    micros.map(Duration::from_micros)
}

fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let send = || {
        let address = match name.as_encoded_bytes() {
            [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest)?,
            _ => SocketAddr::from_pathname(&name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!("cannot send {state} to systemd at {name:?}: {error}");
    }
}
