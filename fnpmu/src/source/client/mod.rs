//! An HTTP client for `fnpmu serve` and Prometheus, whose errors say which flag is missing.

mod access;

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, StatusCode};
use ureq::tls::TlsConfig;

pub use self::access::ClientArgs;
use super::address::{Address, redacted};
use crate::error::Usage;
use crate::model::{FORMAT, SNAPSHOT_PATH, Snapshot, Versioned};
use crate::text::{printable, shorten};

const DEFAULT_PORT: u16 = 10479;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_MIB: u64 = 128;

/// An HTTP client, made by [`ClientArgs::client`]. Clones share their open connections.
#[derive(Clone, Debug)]
pub struct Client {
    agent: ureq::Agent,
    login: Option<HeaderValue>,
    /// The scheme for an address that names none: `https` once a TLS flag is given.
    pub(super) scheme: &'static str,
}

impl Client {
    fn new(tls: TlsConfig, login: Option<HeaderValue>, prefers_tls: bool) -> Self {
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            // An idle connection is dropped well before the daemon would close it.
            .max_idle_age(TIMEOUT)
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(tls)
            .user_agent(concat!("fnpmu/", env!("CARGO_PKG_VERSION")));
        Self {
            agent: config.build().new_agent(),
            login,
            scheme: if prefers_tls { "https" } else { "http" },
        }
    }

    /// Fetches a daemon's snapshot. `address` is `HOST`, `HOST:PORT`, `:PORT`, or the URL of the
    /// daemon, of its metrics or of its snapshot.
    pub fn fetch_snapshot(&self, address: &str) -> Result<Snapshot> {
        let address = snapshot_address(address, self.scheme)?;
        let name = &address.name;
        match self.get(&address, &[])? {
            (StatusCode::OK, body) => decode(&body, name),
            (StatusCode::SERVICE_UNAVAILABLE, _) => {
                bail!("{name} has no snapshot: its collector has stopped")
            }
            (status, _) => Err(address.wrong_server(status, "`fnpmu serve`")),
        }
    }

    /// Sends a GET request with `query` escaped, and returns the status and the body. A status that
    /// denies access is an error.
    pub(super) fn get(
        &self,
        address: &Address,
        query: &[(&str, &str)],
    ) -> Result<(StatusCode, Vec<u8>)> {
        let name = &address.name;
        let request = self.agent.get(address.request_url());
        let mut request = request.query_pairs(query.iter().copied());
        if let Some(login) = &self.login {
            request = request.header(AUTHORIZATION, login);
        }
        if address.is_loopback() {
            // On loopback, compression would only cost the measured host CPU time.
            let config = request.config().proxy(None);
            request = config.accept_encoding("identity").build();
        }
        let mut response = request.call().map_err(|error| failure(error, name))?;
        let (status, mut body) = (response.status(), Vec::new());
        let limit = MAX_BODY_MIB << 20;
        // The limit is on the decompressed size.
        let mut reader = response.body_mut().as_reader().take(limit + 1);
        reader
            .read_to_end(&mut body)
            .map_err(|error| failure(error.into(), name))?;
        ensure!(
            body.len() as u64 <= limit,
            "the answer from {name} is over the limit of {MAX_BODY_MIB} MiB"
        );
        match status.as_u16() {
            401 if self.login.is_none() => {
                bail!("{name} wants a password ({status}): give --user and --password-file")
            }
            401 => bail!("{name} refused the user or the password ({status})"),
            403 | 429 => bail!("{name} refused the request ({status})"),
            _ => Ok((status, body)),
        }
    }
}

/// Explains why a request to the server `name` got no response.
fn failure(error: ureq::Error, name: &str) -> anyhow::Error {
    let cause = match error {
        ureq::Error::Timeout(_) => {
            return anyhow!("{name} did not answer within {} s", TIMEOUT.as_secs());
        }
        ureq::Error::Io(error) => error,
        ureq::Error::Rustls(error) => std::io::Error::other(error),
        error => std::io::Error::other(error),
    };
    let fix = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "give its authority with --tls.ca-file, and use a host name that its certificate has"
        }
        Some(rustls::Error::AlertReceived(_)) => {
            "it may want a client certificate that it trusts: --tls.cert-file and --tls.key-file"
        }
        Some(rustls::Error::InvalidMessage(_)) => "it may not speak TLS: try http://",
        _ => "check that the server listens there",
    };
    anyhow!(
        "cannot reach {name}: {}; {fix}",
        printable(&cause.to_string())
    )
}

/// Returns the address at which a daemon serves its snapshot.
fn snapshot_address(text: &str, default_scheme: &str) -> Result<Address, Usage> {
    let mut address = Address::parse(text, default_scheme, Some(DEFAULT_PORT)).ok_or_else(|| {
        Usage(format!(
            "'{}' is not a daemon's address; give HOST:PORT or a URL such as http://127.0.0.1:{DEFAULT_PORT}",
            redacted(text)
        ))
    })?;
    let path = address.url.path().trim_end_matches('/');
    let prefix = path
        .strip_suffix(SNAPSHOT_PATH)
        .or(path.strip_suffix("/metrics"));
    let path = format!("{}{SNAPSHOT_PATH}", prefix.unwrap_or(path));
    address.url.set_path(&path);
    Ok(address)
}

fn decode(body: &[u8], name: &str) -> Result<Snapshot> {
    let snapshot = serde_json::from_slice::<Snapshot>(body);
    // A newer format need not parse, and its version explains more than the parser's error.
    let format = match &snapshot {
        Ok(snapshot) => snapshot.format,
        Err(_) => serde_json::from_slice::<Versioned>(body).map_or(0, |body| body.format),
    };
    if format > FORMAT {
        bail!("{name} serves format {format}, and this fnpmu reads up to {FORMAT}; upgrade it");
    }
    snapshot.map_err(|error| {
        let cause = shorten(&error.to_string(), 120);
        anyhow!("{name} did not send a snapshot ({cause}); is it `fnpmu serve`?")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_completed_or_refused() {
        let name = |address| snapshot_address(address, "http").map(|address| address.name);
        assert_eq!(name("db1").unwrap(), "db1:10479");
        assert_eq!(name(":80").unwrap(), "127.0.0.1:80");
        assert_eq!(name("[::1]").unwrap(), "[::1]:10479");
        assert_eq!(name("https://db1/fnpmu").unwrap(), "db1");
        for address in ["", "ftp://db1", "db1:port", "db1:99999", "a b", "http://"] {
            assert!(name(address).is_err(), "{address}");
        }
    }
}
