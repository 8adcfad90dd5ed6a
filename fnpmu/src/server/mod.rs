//! The daemon's read-only HTTP routes.

mod connections;
mod guard;
mod gzip;
mod health;
mod passwords;
#[cfg(test)]
mod tests;
mod tls;
mod web_config;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use self::connections::Limits;
pub use self::guard::Guard;
pub use self::health::{Health, STALE_AFTER_INTERVALS};
use crate::error::Usage;
use crate::model::{SNAPSHOT_PATH, Snapshot};
use crate::render::{json, metrics};
use crate::text::printable;

const HEALTHY_PATH: &str = "/-/healthy";
const READY_PATH: &str = "/-/ready";

/// Bounds the threads and memory that a burst of requests can take from the host.
const CONCURRENT_RENDERS: usize = 2;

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
    } else if [SNAPSHOT_PATH, HEALTHY_PATH, READY_PATH].contains(&path) {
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
    let renders = Arc::new(Semaphore::new(CONCURRENT_RENDERS));
    router.with_state(Shared {
        snapshots,
        health,
        renders,
    })
}

/// The state that all request handlers share.
#[derive(Clone)]
struct Shared {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    health: Health,
    renders: Arc<Semaphore>,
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

    /// Builds a body on a blocking thread, since signals and other requests need the runtime's.
    async fn render(
        self,
        request: &HeaderMap,
        content_type: &'static str,
        body: impl FnOnce() -> anyhow::Result<String> + Send + 'static,
    ) -> Response {
        let use_gzip = gzip::is_accepted(request);
        let permit = self.renders.acquire_owned().await;
        let rendered = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let mut body = body()?.into_bytes();
            if use_gzip {
                body = gzip::compress(&body)?;
            }
            let headers = [(CONTENT_TYPE, content_type), (VARY, "Accept-Encoding")];
            let encoding = use_gzip.then_some([(CONTENT_ENCODING, "gzip")]);
            anyhow::Ok((headers, encoding, body))
        });
        let rendered = rendered.await.unwrap_or_else(|panic| Err(panic.into()));
        let failure = |error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n"));
        rendered.map_err(failure).into_response()
    }
}

async fn get_metrics(State(shared): State<Shared>, request: HeaderMap) -> Answer<Response> {
    let snapshot = shared.latest()?;
    let body = move || Ok(metrics::render(&snapshot)?);
    let content_type = "text/plain; version=0.0.4; charset=utf-8";
    Ok(shared.render(&request, content_type, body).await)
}

async fn get_snapshot(State(shared): State<Shared>, request: HeaderMap) -> Answer<Response> {
    let snapshot = shared.latest()?;
    let body = move || Ok(json(&snapshot, false)?);
    Ok(shared.render(&request, "application/json", body).await)
}

async fn get_healthy(State(shared): State<Shared>) -> impl IntoResponse {
    shared.check_health("Healthy")
}

async fn get_ready(State(shared): State<Shared>) -> impl IntoResponse {
    shared.check_health("Ready")
}
