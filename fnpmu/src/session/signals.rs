//! Signals as sockets that become readable, so that `poll` and Tokio can both wait for them.

use std::io;
use std::os::unix::net::UnixStream;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::kernel::signals::was_ignored;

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

/// Returns the signals that ask fnpmu to end. Under `nohup`, SIGHUP stays ignored.
pub fn interrupting() -> impl Iterator<Item = i32> {
    let hangup = (!was_ignored(SIGHUP)).then_some(SIGHUP);
    [SIGINT, SIGTERM].into_iter().chain(hangup)
}

/// Returns a [`socket`] for the [`interrupting`] signals.
pub fn interrupt() -> io::Result<UnixStream> {
    socket(&Vec::from_iter(interrupting()))
}
