//! Basic authentication. bcrypt is slow on purpose, and the host's CPUs are not fnpmu's to spend.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use rustix::time::{ClockId, clock_gettime};
use subtle::ConstantTimeEq;

/// Wrong passwords may take one part in this many of one CPU,
const SHARE: u32 = 100;
/// and this much at once.
const BURST: Duration = Duration::from_millis(500);

/// Names, with their bcrypt hashes.
pub type Users = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Refused,
    /// No new password is checked for this long.
    Later(Duration),
}

#[derive(Default)]
pub struct Passwords {
    /// For each user, a digest of the last hash and password that matched.
    proven: Mutex<BTreeMap<String, Vec<u8>>>,
    /// When the time spent on wrong passwords has been earned back. Held during a check.
    settled: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Passwords {
    /// `header` is the value of `Authorization`.
    pub async fn judge(self: &Arc<Self>, users: &Users, header: Option<&[u8]>) -> Verdict {
        let Some(any_hash) = users.values().next() else {
            return Verdict::Admitted;
        };
        let Some((user, password)) = header.and_then(credentials) else {
            return Verdict::Refused;
        };
        // A stranger takes as long as a user, so that timing gives no names away.
        let is_user = users.contains_key(&user);
        let hash = users.get(&user).unwrap_or(any_hash).clone();
        let proof = digest(&SHA256, &[hash.as_bytes(), &password].concat());
        let is_proven = || {
            let proven = self.proven.lock().unwrap_or_else(PoisonError::into_inner);
            let known = proven.get(&user).filter(|_| is_user);
            known.is_some_and(|known| known.ct_eq(proof.as_ref()).into())
        };
        if is_proven() {
            return Verdict::Admitted;
        }
        let mut settled = Arc::clone(&self.settled).lock_owned().await;
        if is_proven() {
            return Verdict::Admitted;
        }
        let now = Instant::now();
        let owed = settled.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        if let Some(wait) = owed.checked_sub(BURST * SHARE) {
            return Verdict::Later(wait);
        }
        // The check keeps the lock, and is paid for, even if the client has left.
        let this = Arc::clone(self);
        let check = tokio::task::spawn_blocking(move || {
            let before = cpu_time();
            if bcrypt::verify(password, &hash).unwrap_or(false) && is_user {
                let mut proven = this.proven.lock().unwrap_or_else(PoisonError::into_inner);
                proven.insert(user, proof.as_ref().to_vec());
                return Verdict::Admitted;
            }
            *settled = Some(now + owed + cpu_time().saturating_sub(before) * SHARE);
            Verdict::Refused
        });
        check.await.unwrap_or(Verdict::Refused)
    }
}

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
