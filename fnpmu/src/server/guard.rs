//! Who may ask: the web configuration in force, and its reloading.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use super::passwords::{Passwords, Verdict};
use super::web_config::WebConfig;
use crate::error::Usage;

/// The default lets everyone in, without TLS. Clones share their state.
#[derive(Clone, Default)]
pub struct Guard {
    file: Option<PathBuf>,
    config: watch::Sender<Arc<WebConfig>>,
    passwords: Arc<Passwords>,
}

impl Guard {
    pub fn load(file: Option<PathBuf>) -> Result<Self, Usage> {
        let config = file.as_deref().map(WebConfig::read).transpose()?;
        Ok(Self {
            file,
            config: watch::Sender::new(Arc::new(config.unwrap_or_default())),
            passwords: Arc::default(),
        })
    }

    /// Reads the file and its certificates again, and returns what puts them in force.
    pub fn reread(&self) -> Result<impl FnOnce(), Usage> {
        let new = self.file.as_deref().map(WebConfig::read).transpose()?;
        // A file that is only half written must not open the door.
        if let Some((file, new)) = self.file.as_ref().zip(new.as_ref()) {
            let old = self.config.borrow().protections();
            let mut protections = old.into_iter().zip(new.protections());
            if let Some(((name, _), _)) = protections.find(|(old, new)| old.1 && !new.1) {
                return Err(Usage(format!(
                    "{file:?} no longer asks for {name}: if that is meant, restart fnpmu"
                )));
            }
        }
        Ok(move || {
            if let Some(new) = new {
                self.config.send_replace(Arc::new(new));
            }
        })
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

    /// The answer to a request that may not pass.
    pub(super) async fn refusal(&self, request: &HeaderMap) -> Option<Response> {
        let config = self.config.borrow().clone();
        let login = request.get(AUTHORIZATION).map(|value| value.as_bytes());
        match self.passwords.judge(&config.users, login).await {
            Verdict::Admitted => None,
            Verdict::Refused => {
                let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"fnpmu\"")];
                let text = "A user and a password are needed.\n";
                Some((StatusCode::UNAUTHORIZED, challenge, text).into_response())
            }
            Verdict::Later(wait) => {
                let retry = [(RETRY_AFTER, (wait.as_secs() + 1).to_string())];
                let text = "There have been too many wrong passwords.\n";
                Some((StatusCode::TOO_MANY_REQUESTS, retry, text).into_response())
            }
        }
    }
}
