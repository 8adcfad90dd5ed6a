//! Reads the configuration files again at each SIGHUP.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use signal_hook::consts::SIGHUP;

use super::daemon::Remote;
use crate::config::{self, Overrides};
use crate::server::Guard;

pub struct Reloader {
    path: Option<PathBuf>,
    guard: Guard,
    overrides: Overrides,
    hangups: UnixStream,
}

impl Reloader {
    /// From now on a SIGHUP waits its turn, and does not end the process, if there is a file.
    pub fn new(path: Option<PathBuf>, overrides: Overrides, guard: Guard) -> io::Result<Self> {
        let (hangups, writable) = UnixStream::pair()?;
        if path.is_some() || guard.file().is_some() {
            signal_hook::low_level::pipe::register(SIGHUP, writable)?;
        }
        Ok(Self {
            path,
            guard,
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
                match self.reload(&daemon) {
                    Ok(()) => {
                        for path in self.path.as_deref().into_iter().chain(self.guard.file()) {
                            tracing::info!("reloaded {}", path.display());
                        }
                    }
                    Err(error) => {
                        tracing::error!("not reloaded, so nothing has changed: {error:#}")
                    }
                }
            }
        };
        thread.spawn(work).map(drop)
    }

    /// Takes up both files, or neither.
    fn reload(&self, daemon: &Remote) -> anyhow::Result<()> {
        let apply_web = match self.guard.reread() {
            Ok(apply) => apply,
            Err(error) => return daemon.reload(Err(error.into())),
        };
        match &self.path {
            Some(path) => daemon.reload(config::load(path, &self.overrides).map_err(Into::into))?,
            None => daemon.edit(|_| ())?,
        }
        apply_web();
        Ok(())
    }
}
