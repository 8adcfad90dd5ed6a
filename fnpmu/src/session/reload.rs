//! Reads the configuration files again at each SIGHUP, and certificates when they change.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use signal_hook::consts::SIGHUP;

use super::changes::Changes;
use super::daemon::{Daemon, DaemonHandle};
use super::signals;
use crate::config::{self, Overrides};
use crate::server::Guard;

/// How often the watched files are looked at, and how long a changed one must stand still.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const SETTLING: Duration = Duration::from_millis(300);

pub struct Reloader {
    path: Option<PathBuf>,
    guard: Guard,
    overrides: Overrides,
    hangups: UnixStream,
    /// Whether a change to either configuration file counts as a SIGHUP.
    is_automatic: bool,
    changes: Changes,
}

impl Reloader {
    /// Catches SIGHUP from now on if there is a file to reload. A signal that comes before
    /// [`Self::start`] is kept until then.
    pub fn new(
        path: Option<PathBuf>,
        overrides: Overrides,
        guard: Guard,
        is_automatic: bool,
    ) -> io::Result<Self> {
        let has_file = path.is_some() || guard.file().is_some();
        let mut reloader = Self {
            hangups: signals::socket(has_file.then_some(SIGHUP).as_slice())?,
            changes: Changes::default(),
            path,
            guard,
            overrides,
            is_automatic,
        };
        reloader.changes.reset(reloader.watched_files());
        Ok(reloader)
    }

    /// Reloads on a thread of its own, so that a slow file system delays no drain and no scrape.
    pub fn start(mut self, daemon: &Daemon) -> io::Result<()> {
        let (panic_guard, daemon) = (daemon.health.guard("reloads"), daemon.handle.clone());
        let thread = std::thread::Builder::new().name("fnpmu-reload".into());
        let work = move || {
            let _panic_guard = panic_guard;
            while let Ok(is_hangup) = self.wait() {
                self.changes.reset(self.watched_files());
                if !is_hangup && !self.is_automatic {
                    self.renew_certificates();
                } else if let Err(error) = self.reload(&daemon) {
                    tracing::error!("not reloaded, so nothing has changed: {error:#}");
                }
            }
        };
        thread.spawn(work).map(drop)
    }

    fn configurations(&self) -> impl Iterator<Item = PathBuf> {
        let web = self.guard.file().map(Into::into);
        self.path.clone().into_iter().chain(web)
    }

    fn watched_files(&self) -> Vec<PathBuf> {
        let configurations = self.configurations().filter(|_| self.is_automatic);
        configurations.chain(self.guard.pem_files()).collect()
    }

    /// Waits for SIGHUP or for a change to a watched file, and returns whether it was the former.
    fn wait(&mut self) -> io::Result<bool> {
        loop {
            let pause = if self.changes.are_pending() {
                SETTLING
            } else {
                LOOK_EVERY
            };
            let is_watching = !self.watched_files().is_empty();
            self.hangups
                .set_read_timeout(is_watching.then_some(pause))?;
            // Signals that have piled up make one reload.
            match self.hangups.read(&mut [0; 256]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => return Ok(true),
                Err(_) if self.changes.have_settled(self.watched_files()) => return Ok(false),
                Err(_) => {}
            }
        }
    }

    fn renew_certificates(&self) {
        match self.guard.renew() {
            Ok(()) => tracing::info!("the certificates have changed, and the new ones are in use"),
            Err(error) => tracing::warn!("the old certificates stay in use: {error}"),
        }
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
        for path in self.configurations() {
            tracing::info!("reloaded {}", path.display());
        }
        Ok(())
    }
}
