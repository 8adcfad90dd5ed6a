//! Ctrl-Z. While fnpmu is stopped it can keep no budget, so its probes come off first.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::SIGTSTP;
use signal_hook::low_level::{emulate_default_handler, pipe, unregister};
use signal_hook::{SigId, flag};

use super::{Collector, wait};
use crate::kernel::signals::was_ignored;
use crate::kernel::{disarm_guards, monotonic_ns};

/// Whether SIGTSTP stops the process at once. A handler stays installed when its collector has gone.
static STOPS_AT_ONCE: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// A socket that gets a byte for each SIGTSTP, which does not stop the process while this lives.
pub(super) struct StopRequests {
    socket: UnixStream,
    /// The socket's other end, if no handler has taken it, since SIGTSTP is ignored.
    handler: Result<SigId, UnixStream>,
}

impl StopRequests {
    pub fn catch() -> io::Result<Self> {
        let (socket, writable) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        if was_ignored(SIGTSTP) {
            let handler = Err(writable);
            return Ok(Self { socket, handler });
        }
        let is_first = STOPS_AT_ONCE.get().is_none();
        let stops_at_once = STOPS_AT_ONCE.get_or_init(Arc::default);
        let handler = Ok(pipe::register(SIGTSTP, writable)?);
        stops_at_once.store(false, SeqCst);
        if is_first {
            flag::register_conditional_default(SIGTSTP, Arc::clone(stops_at_once))?;
        }
        Ok(Self { socket, handler })
    }

    pub fn has_come(&mut self) -> bool {
        self.socket.read(&mut [0; 64]).is_ok_and(|count| count > 0)
    }
}

impl AsFd for StopRequests {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for StopRequests {
    fn drop(&mut self) {
        if let (Ok(handler), Some(stops_at_once)) = (&self.handler, STOPS_AT_ONCE.get()) {
            stops_at_once.store(true, SeqCst);
            unregister(*handler);
        }
        if self.has_come() {
            let _ = emulate_default_handler(SIGTSTP);
        }
    }
}

impl Collector {
    /// Takes all probes off, stops the process, and puts them back once it has been continued.
    pub(super) fn pause(&mut self) -> Result<()> {
        let began_ns = monotonic_ns();
        for target in &mut self.targets {
            target.suspend(true);
            target.flush(&self.shared)?;
        }
        let executor = &self.shared.executor;
        while executor.has_probes(None)? {
            wait(&[executor.as_fd()], Instant::now() + Duration::from_secs(1))?;
            executor.clear();
            for target in &mut self.targets {
                target.advance_delayed()?;
            }
        }
        self.stop_requests.has_come();
        let rewrites = &mut self.shared.rewrites;
        rewrites.without_leases(|| {
            let _disarmed = disarm_guards();
            let _ = emulate_default_handler(SIGTSTP);
        });

        // No probe goes back before it is known what has happened meanwhile.
        self.handle_events()?;
        self.reconcile()?;
        for target in &mut self.targets {
            target.suspend(false);
            target.flush(&self.shared)?;
            target.add_pause(began_ns..monotonic_ns());
        }
        Ok(())
    }
}
