//! Reads the configuration file again at each SIGHUP.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use signal_hook::consts::SIGHUP;

use super::daemon::Remote;
use crate::config::{self, Overrides};

pub struct Reloader {
    path: PathBuf,
    overrides: Overrides,
    hangups: UnixStream,
}

impl Reloader {
    /// From now on a SIGHUP waits its turn, and does not end the process.
    pub fn new(path: PathBuf, overrides: Overrides) -> io::Result<Self> {
        let (hangups, writable) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(SIGHUP, writable)?;
        Ok(Self {
            path,
            overrides,
            hangups,
        })
    }

    /// Works on a thread of its own, so that a slow file system holds up no one.
    pub fn start(mut self, daemon: Remote) -> io::Result<()> {
        let thread = std::thread::Builder::new().name("fnpmu-reload".into());
        let work = move || {
            // Signals that have piled up make one reload.
            while self
                .hangups
                .read(&mut [0; 256])
                .is_ok_and(|count| count > 0)
            {
                let job = config::load(&self.path, &self.overrides);
                match daemon.reload(job.map_err(Into::into)) {
                    Ok(()) => tracing::info!("reloaded {}", self.path.display()),
                    Err(error) => {
                        tracing::error!("not reloaded, so nothing has changed: {error:#}")
                    }
                }
            }
        };
        thread.spawn(work).map(drop)
    }
}
