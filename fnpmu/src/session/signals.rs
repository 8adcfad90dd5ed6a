//! Signals as sockets that become readable, so that `poll` and Tokio can both wait for them.

use std::io;
use std::os::unix::net::UnixStream;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Returns a socket that gets a byte for each of `signals`, which then no longer end the process.
pub fn socket(signals: &[i32]) -> io::Result<UnixStream> {
    let (readable, writable) = UnixStream::pair()?;
    for signal in signals {
        signal_hook::low_level::pipe::register(*signal, writable.try_clone()?)?;
    }
    Ok(readable)
}

/// Returns a [`socket`] for the current Tokio runtime.
pub fn async_socket(signals: &[i32]) -> io::Result<tokio::net::UnixStream> {
    let socket = socket(signals)?;
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

/// Returns a [`socket`] for SIGINT, SIGTERM and SIGHUP. Under `nohup`, SIGHUP stays ignored, also
/// for a launched command, which inherits that.
pub fn interrupt() -> io::Result<UnixStream> {
    if crate::kernel::status("self").is_some_and(|status| status.sigign >> (SIGHUP - 1) & 1 == 1) {
        socket(&[SIGINT, SIGTERM])
    } else {
        socket(&[SIGINT, SIGTERM, SIGHUP])
    }
}
