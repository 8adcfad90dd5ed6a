//! Reads the configuration files again at each SIGHUP.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use signal_hook::consts::SIGHUP;

use super::daemon::{Daemon, DaemonHandle};
use super::signals;
use crate::config::{self, Overrides};
use crate::server::Guard;

pub struct Reloader {
    path: Option<PathBuf>,
    guard: Guard,
    overrides: Overrides,
    hangups: UnixStream,
}

impl Reloader {
    /// Catches SIGHUP from now on if there is a file to reload. A signal that comes before
    /// [`Self::start`] is kept until then.
    pub fn new(path: Option<PathBuf>, overrides: Overrides, guard: Guard) -> io::Result<Self> {
        let has_file = path.is_some() || guard.file().is_some();
        Ok(Self {
            hangups: signals::socket(has_file.then_some(SIGHUP).as_slice())?,
            path,
            guard,
            overrides,
        })
    }

    /// Reloads on a thread of its own, so that a slow file system delays no drain and no scrape.
    pub fn start(mut self, daemon: &Daemon) -> io::Result<()> {
        let (panic_guard, daemon) = (daemon.health.guard("reloads"), daemon.handle.clone());
        let thread = std::thread::Builder::new().name("fnpmu-reload".into());
        let work = move || {
            let _panic_guard = panic_guard;
            // Signals that have piled up make one reload.
            while let Ok(1..) = self.hangups.read(&mut [0; 256]) {
                if let Err(error) = self.reload(&daemon) {
                    tracing::error!("not reloaded, so nothing has changed: {error:#}");
                }
            }
        };
        thread.spawn(work).map(drop)
    }

    /// Applies both files, or neither. An error goes through the daemon, whose metrics then show it.
    fn reload(&self, daemon: &DaemonHandle) -> anyhow::Result<()> {
        let apply_web_config = match self.guard.reread() {
            Ok(apply) => apply,
            Err(error) => return daemon.edit(|_| Err(error.into())),
        };
        let load = |path| config::load(path, &self.overrides);
        let loaded = self.path.as_deref().map(load);
        daemon.edit(|job| {
            if let Some(loaded) = loaded {
                *job = loaded?;
            }
            Ok(())
        })?;
        apply_web_config();
        for path in self.path.as_deref().into_iter().chain(self.guard.file()) {
            tracing::info!("reloaded {}", path.display());
        }
        Ok(())
    }
}
