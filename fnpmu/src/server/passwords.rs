//! Basic authentication. bcrypt is slow on purpose, so correct passwords are cached and wrong ones
//! are rate-limited: clients must not be able to load the measured host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use rustix::time::{ClockId, clock_gettime};
use subtle::ConstantTimeEq;

/// Checking wrong passwords may take 1/100 of one CPU over time.
const CPU_DIVISOR: u32 = 100;
/// The CPU time that checking wrong passwords may take in one burst.
const BURST: Duration = Duration::from_millis(500);

/// User names, with their bcrypt hashes.
pub type Users = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Refused,
    /// The rate limit is reached, and no new password is checked for this long.
    RetryAfter(Duration),
}

#[derive(Default)]
pub struct Passwords {
    /// For each user, a digest of the last hash and password that matched.
    cache: Mutex<BTreeMap<String, Vec<u8>>>,
    /// When the whole `BURST` is available again. The lock lets one bcrypt check run at a time.
    refilled_at: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Passwords {
    /// Checks the value of an `Authorization` header. Without users, every request is admitted.
    pub async fn check(self: &Arc<Self>, users: &Users, header: Option<&[u8]>) -> Verdict {
        // A hash begins with its cost.
        let Some(any_hash) = users.values().min_by_key(|hash| hash.get(4..6)) else {
            return Verdict::Admitted;
        };
        let Some((user, password)) = header.and_then(credentials) else {
            return Verdict::Refused;
        };
        // An unknown name is checked against some hash too, so that timing reveals no names.
        let is_user = users.contains_key(&user);
        let hash = users.get(&user).unwrap_or(any_hash).clone();
        let fingerprint = digest(&SHA256, &[hash.as_bytes(), &password].concat());
        let is_cached = || {
            let cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
            let known = cache.get(&user).filter(|_| is_user);
            known.is_some_and(|known| known.ct_eq(fingerprint.as_ref()).into())
        };
        if is_cached() {
            return Verdict::Admitted;
        }
        let mut refilled_at = Arc::clone(&self.refilled_at).lock_owned().await;
        if is_cached() {
            return Verdict::Admitted;
        }
        let now = Instant::now();
        let until_refilled =
            refilled_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        if let Some(wait) = until_refilled.checked_sub(BURST * CPU_DIVISOR) {
            return Verdict::RetryAfter(wait);
        }
        // The task keeps the lock, and its CPU time counts, even if the client has left.
        let this = Arc::clone(self);
        let check = move || {
            let before = cpu_time();
            if bcrypt::verify(password, &hash).unwrap_or(false) && is_user {
                let mut cache = this.cache.lock().unwrap_or_else(PoisonError::into_inner);
                cache.insert(user, fingerprint.as_ref().to_vec());
                return Verdict::Admitted;
            }
            *refilled_at =
                Some(now + until_refilled + cpu_time().saturating_sub(before) * CPU_DIVISOR);
            Verdict::Refused
        };
        // The runtime would wait for a thread of its own when the daemon ends.
        let (sender, verdict) = tokio::sync::oneshot::channel();
        let _ = std::thread::Builder::new().spawn(move || sender.send(check()));
        verdict.await.unwrap_or(Verdict::Refused)
    }
}

/// Returns the user name and the password in a `Basic` header.
fn credentials(header: &[u8]) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header.split_at_checked("Basic ".len())?;
    let is_basic = scheme.eq_ignore_ascii_case(b"Basic ");
    let pair = BASE64_STANDARD.decode(encoded.trim_ascii());
    let pair = pair.ok().filter(|_| is_basic)?;
    let colon = memchr::memchr(b':', &pair)?;
    let user = str::from_utf8(&pair[..colon]).ok()?;
    Some((user.to_owned(), pair[colon + 1..].to_vec()))
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
