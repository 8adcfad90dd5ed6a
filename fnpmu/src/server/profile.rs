//! `/debug/pprof/profile`: what happens in the next seconds, as a profile.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use tokio::time::{Instant, sleep_until};

use super::connections::Activity;
use super::guard::Audience;
use super::{Answer, Failure, STOPPED, Shared, privacy};
use crate::model::Report;
use crate::render::profile::Profile;

pub const PROFILE_PATH: &str = "/debug/pprof/profile";
/// Each profile that is being taken holds a snapshot.
pub const MOST_AT_ONCE: usize = 4;

/// The default is that of Go's endpoint.
const DEFAULT_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 3600;

const BAD_SECONDS: Failure = (
    StatusCode::BAD_REQUEST,
    "`seconds` must be a whole number from 1 to 3600.\n",
);
const BUSY: Failure = (
    StatusCode::TOO_MANY_REQUESTS,
    "Four profiles are being taken already.\n",
);
const FAILED: Failure = (
    StatusCode::INTERNAL_SERVER_ERROR,
    "The profile could not be encoded.\n",
);

fn seconds(uri: &Uri) -> Option<u64> {
    let mut pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let given = pairs.find(|(name, _)| name == "seconds");
    let seconds = given.map_or(Some(DEFAULT_SECONDS), |(_, value)| value.parse().ok());
    seconds.filter(|it| (1..=MOST_SECONDS).contains(it))
}

pub async fn get_profile(
    State(shared): State<Shared>,
    Extension(audience): Extension<Audience>,
    Extension(activity): Extension<Activity>,
    uri: Uri,
) -> Answer<Response> {
    let end = Instant::now() + Duration::from_secs(seconds(&uri).ok_or(BAD_SECONDS)?);
    let _turn = shared.profiles.try_acquire().map_err(|_| BUSY)?;
    let mut snapshots = shared.snapshots.clone();
    let old = Arc::clone(&snapshots.borrow_and_update());
    activity.last_until(end);
    sleep_until(end).await;
    // This waits only if the daemon's interval is longer than the profile.
    snapshots.changed().await.map_err(|_| STOPPED)?;
    let new = shared.latest()?;
    let encode = move || {
        let report = Report::of_interval(Some(&old), &privacy::for_audience(new, audience));
        Profile::of(&report).pprof()
    };
    let encoded = tokio::task::spawn_blocking(encode).await;
    let bytes = encoded.ok().and_then(Result::ok).ok_or(FAILED)?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], bytes).into_response())
}
