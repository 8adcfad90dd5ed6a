//! The daemon's read-only HTTP routes.

mod algorithms;
mod answers;
mod connections;
mod guard;
mod gzip;
mod health;
pub mod listen;
mod passwords;
mod privacy;
mod profile;
mod rate_limit;
#[cfg(test)]
mod tests;
mod tls;
mod web_config;

use std::sync::{Arc, Weak};
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore, watch};

use self::answers::Answers;
use self::connections::Limits;
pub use self::guard::{Audience, Guard};
pub use self::health::{Health, STALE_AFTER_INTERVALS};
use self::profile::{PROFILE_PATH, get_profile};
use crate::error::Usage;
use crate::model::{SNAPSHOT_PATH, Snapshot};
use crate::render::{json, metrics};
use crate::text::printable;

const HEALTHY_PATH: &str = "/-/healthy";
const READY_PATH: &str = "/-/ready";

/// The answer to a request, or why the server has none.
type Answer<T> = Result<T, Failure>;
type Failure = (StatusCode, &'static str);
const STOPPED: Failure = (
    StatusCode::SERVICE_UNAVAILABLE,
    "The collector has stopped.\n",
);

/// Refuses a `--web.telemetry-path` that cannot be served.
pub fn check_telemetry_path(path: &str) -> Result<(), Usage> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    let problem = if !path.starts_with('/') {
        "must start with /"
    } else if !path.chars().all(plain) {
        "may hold only letters, digits and / - . _ ~"
    } else if path.contains("//") || path.split('/').any(|part| matches!(part, "." | "..")) {
        "must not have an empty, . or .. part"
    } else if [SNAPSHOT_PATH, PROFILE_PATH, HEALTHY_PATH, READY_PATH].contains(&path) {
        "is taken by another route"
    } else {
        return Ok(());
    };
    Err(Usage(format!(
        "--web.telemetry-path '{}' {problem}; use a path such as /metrics",
        printable(path)
    )))
}

/// Serves the latest of `snapshots`. Dropping the future closes every connection.
pub async fn serve(
    listener: TcpListener,
    telemetry_path: &str,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    health: Health,
    guard: Guard,
) -> anyhow::Result<()> {
    check_telemetry_path(telemetry_path)?;
    let router = router(telemetry_path, snapshots, health);
    connections::accept(listener, router, guard, Limits::default()).await
}

fn router(
    telemetry_path: &str,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    health: Health,
) -> Router {
    let mut router = Router::new()
        .route(telemetry_path, get(get_metrics))
        .route(SNAPSHOT_PATH, get(get_snapshot))
        .route(PROFILE_PATH, get(get_profile))
        .route(HEALTHY_PATH, get(get_healthy))
        .route(READY_PATH, get(get_ready));
    if telemetry_path != "/" {
        // A checked path has no character that means anything in HTML.
        let page = format!(
            include_str!("landing.html"),
            version = env!("CARGO_PKG_VERSION"),
            metrics = telemetry_path
        );
        router = router.route("/", get(Html(page)));
    }
    router.with_state(Shared {
        snapshots,
        health,
        profiles: Arc::new(Semaphore::new(profile::MOST_AT_ONCE)),
        answers: Arc::new(Mutex::new(Answers::new())),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Metrics { sees_strings: bool },
    Snapshot(Audience),
}

/// All that decides the bytes of an answer.
struct Question {
    page: Page,
    use_gzip: bool,
    snapshot: Weak<Snapshot>,
}

impl Page {
    fn content_type(self) -> &'static str {
        match self {
            Self::Metrics { .. } => "text/plain; version=0.0.4; charset=utf-8",
            Self::Snapshot(_) => "application/json",
        }
    }

    fn encode(self, snapshot: Arc<Snapshot>, use_gzip: bool) -> anyhow::Result<Vec<u8>> {
        let text = match self {
            Self::Metrics { sees_strings } => {
                // The metrics have no path that would need hiding.
                let audience = Audience {
                    sees_strings,
                    ..Audience::TRUSTED
                };
                metrics::render(&privacy::for_audience(snapshot, audience))?
            }
            Self::Snapshot(audience) => json(&privacy::for_audience(snapshot, audience), false)?,
        };
        Ok(match use_gzip {
            true => gzip::compress(text.as_bytes())?,
            false => text.into_bytes(),
        })
    }
}

/// The state that all request handlers share.
#[derive(Clone)]
struct Shared {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    health: Health,
    /// The lock also lets only one answer be encoded at a time, which bounds what a burst of
    /// requests can take from the host.
    answers: Arc<Mutex<Answers<Question>>>,
    profiles: Arc<Semaphore>,
}

impl Shared {
    /// Returns the latest snapshot. Once the collector has stopped this fails, since frozen totals
    /// would read as rates of zero.
    fn latest(&self) -> Answer<Arc<Snapshot>> {
        self.snapshots.has_changed().map_err(|_| STOPPED)?;
        Ok(self.snapshots.borrow().clone())
    }

    /// Answers with `word`, or with what is wrong.
    fn check_health(&self, word: &'static str) -> Answer<(StatusCode, String)> {
        self.snapshots.has_changed().map_err(|_| STOPPED)?;
        Ok(match self.health.problem(Instant::now()) {
            Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
            None => (StatusCode::OK, format!("{word}.\n")),
        })
    }

    /// Encodes a page on a blocking thread, since signals and other requests need the runtime's.
    async fn answer(self, page: Page, request: &HeaderMap) -> Answer<Response> {
        let use_gzip = gzip::is_accepted(request);
        let mut answers = Arc::clone(&self.answers).lock_owned().await;
        let latest = self.latest()?;
        let find_or_encode = move || {
            let snapshot = Arc::downgrade(&latest);
            let is_same = |it: &Question| {
                (it.page, it.use_gzip) == (page, use_gzip) && it.snapshot.ptr_eq(&snapshot)
            };
            if let Some(reader) = answers.find(is_same) {
                return anyhow::Ok(reader);
            }
            let question = Question {
                page,
                use_gzip,
                snapshot,
            };
            Ok(answers.add(question, page.encode(latest, use_gzip)?))
        };
        let reader = tokio::task::spawn_blocking(find_or_encode).await;
        let headers = [
            (CONTENT_TYPE, page.content_type()),
            (VARY, "Accept-Encoding"),
        ];
        let encoding = use_gzip.then_some([(CONTENT_ENCODING, "gzip")]);
        Ok(match reader.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(reader) => (headers, encoding, Body::new(reader)).into_response(),
            Err(error) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response()
            }
        })
    }
}

async fn get_metrics(
    State(shared): State<Shared>,
    Extension(Audience { sees_strings, .. }): Extension<Audience>,
    request: HeaderMap,
) -> Answer<Response> {
    shared
        .answer(Page::Metrics { sees_strings }, &request)
        .await
}

async fn get_snapshot(
    State(shared): State<Shared>,
    Extension(audience): Extension<Audience>,
    request: HeaderMap,
) -> Answer<Response> {
    shared.answer(Page::Snapshot(audience), &request).await
}

async fn get_healthy(State(shared): State<Shared>) -> impl IntoResponse {
    shared.check_health("Healthy")
}

async fn get_ready(State(shared): State<Shared>) -> impl IntoResponse {
    shared.check_health("Ready")
}
