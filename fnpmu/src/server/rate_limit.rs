//! The `rate_limit` section of a web configuration.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::text::time::parse_duration;
use crate::yaml::{Problem, Value};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateKeys {
    interval: Value,
    burst: Value,
}

/// Admits one request in each `interval`, and up to `burst` at once.
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When a whole burst would be admitted again.
    refilled_at: Mutex<Instant>,
}

impl RateLimit {
    /// Returns `None` for an interval that is absent or 0.
    pub fn read(keys: &RateKeys) -> Result<Option<Self>, Problem> {
        let interval = keys.interval.optional(parse_duration)?;
        let burst = keys.burst.optional(str::parse)?.unwrap_or(0);
        match interval.filter(|it| !it.is_zero()) {
            Some(_) if burst == 0 => {
                Err((keys.interval).problem("no request would pass: add a `burst` of 1 or more"))
            }
            interval => Ok(interval.map(|interval| Self {
                interval,
                burst,
                refilled_at: Mutex::new(Instant::now()),
            })),
        }
    }

    /// Admits a request, or returns how long it must wait.
    pub fn admit(&self, now: Instant) -> Result<(), Duration> {
        let mut refilled_at = (self.refilled_at.lock()).unwrap_or_else(PoisonError::into_inner);
        let owed = refilled_at.saturating_duration_since(now) + self.interval;
        match owed.saturating_sub(self.interval.saturating_mul(self.burst)) {
            Duration::ZERO => *refilled_at = now + owed,
            wait => return Err(wait),
        }
        Ok(())
    }
}
