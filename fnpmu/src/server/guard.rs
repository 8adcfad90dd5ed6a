//! Access control: holds the current web configuration, reloads it, and checks requests against it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use super::passwords::{Passwords, Verdict};
use super::web_config::WebConfig;
use crate::error::Usage;

/// What a client may be told.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Audience {
    pub sees_paths: bool,
    /// The strings that keys have read from targets.
    pub sees_strings: bool,
}

impl Audience {
    pub const TRUSTED: Self = Self {
        sees_paths: true,
        sees_strings: true,
    };
}

/// The server's access control. The default allows everyone, without TLS. Clones share their state.
#[derive(Clone, Default)]
pub struct Guard {
    file: Option<PathBuf>,
    config: watch::Sender<Arc<WebConfig>>,
    passwords: Arc<Passwords>,
    /// What clients see that have not authenticated.
    strangers: Audience,
}

impl Guard {
    pub fn load(file: Option<PathBuf>, strangers: Audience) -> Result<Self, Usage> {
        let config = file.as_deref().map(WebConfig::read).transpose()?;
        Ok(Self {
            file,
            config: watch::Sender::new(Arc::new(config.unwrap_or_default())),
            passwords: Arc::default(),
            strangers,
        })
    }

    /// Reads the file and its certificates again, and returns a function that applies them.
    pub fn reread(&self) -> Result<impl FnOnce(), Usage> {
        let new = self.file.as_deref().map(WebConfig::read).transpose()?;
        // A file that is only half written must not switch a protection off.
        if let Some((file, new)) = self.file.as_ref().zip(new.as_ref())
            && let Some(name) = new.protection_lost_since(&self.config.borrow())
        {
            return Err(Usage(format!(
                "{file:?} no longer asks for {name}: if that is meant, restart fnpmu"
            )));
        }
        Ok(move || {
            if let Some(new) = new {
                self.config.send_replace(Arc::new(new));
            }
        })
    }

    /// Reads the certificates and the key again, and leaves all else as it is.
    pub fn renew(&self) -> Result<(), Usage> {
        if let Some(file) = &self.file {
            let source = self.config.borrow().source.clone();
            let renewed = WebConfig::of_source(source, file)?;
            self.config.send_replace(Arc::new(renewed));
        }
        Ok(())
    }

    pub fn pem_files(&self) -> Vec<PathBuf> {
        self.config.borrow().pem_files.clone()
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub fn scheme(&self) -> &'static str {
        match self.config.borrow().tls {
            Some(_) => "https",
            None => "http",
        }
    }

    pub(super) fn configs(&self) -> watch::Receiver<Arc<WebConfig>> {
        self.config.subscribe()
    }

    /// Returns whom a request is from, or the response that refuses it. `began_with` is the
    /// configuration under which its connection was made.
    pub(super) async fn admit(
        &self,
        request: &HeaderMap,
        began_with: &WebConfig,
    ) -> Result<Audience, Response> {
        let config = self.config.borrow().clone();
        if let Some(Err(wait)) = (config.rate_limit.as_ref()).map(|it| it.admit(Instant::now())) {
            return Err(too_many("requests", wait));
        }
        let is_known = began_with.authenticates() && config.authenticates();
        let login = request.get(AUTHORIZATION).map(|value| value.as_bytes());
        match self.passwords.check(&config.users, login).await {
            Verdict::Admitted if is_known => Ok(Audience::TRUSTED),
            Verdict::Admitted => Ok(self.strangers),
            Verdict::Refused => {
                let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"fnpmu\"")];
                let text = "A user and a password are needed.\n";
                Err((StatusCode::UNAUTHORIZED, challenge, text).into_response())
            }
            Verdict::RetryAfter(wait) => Err(too_many("wrong passwords", wait)),
        }
    }
}

fn too_many(what: &str, wait: Duration) -> Response {
    let retry = [(RETRY_AFTER, (wait.as_secs() + 1).to_string())];
    let text = format!("There have been too many {what}.\n");
    (StatusCode::TOO_MANY_REQUESTS, retry, text).into_response()
}
