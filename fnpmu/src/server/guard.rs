//! Access control: holds the current web configuration, reloads it, and checks requests against it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use super::passwords::{Passwords, Verdict};
use super::web_config::WebConfig;
use crate::error::Usage;

/// The server's access control. The default allows everyone, without TLS. Clones share their state.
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

    /// Returns the response that refuses a request, or `None` if the request is allowed.
    pub(super) async fn refusal(&self, request: &HeaderMap) -> Option<Response> {
        let config = self.config.borrow().clone();
        let login = request.get(AUTHORIZATION).map(|value| value.as_bytes());
        match self.passwords.check(&config.users, login).await {
            Verdict::Admitted => None,
            Verdict::Refused => {
                let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"fnpmu\"")];
                let text = "A user and a password are needed.\n";
                Some((StatusCode::UNAUTHORIZED, challenge, text).into_response())
            }
            Verdict::RetryAfter(wait) => {
                let retry = [(RETRY_AFTER, (wait.as_secs() + 1).to_string())];
                let text = "There have been too many wrong passwords.\n";
                Some((StatusCode::TOO_MANY_REQUESTS, retry, text).into_response())
            }
        }
    }
}
