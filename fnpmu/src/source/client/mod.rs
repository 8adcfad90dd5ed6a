//! An HTTP client for `fnpmu serve` and Prometheus, whose errors say which flag is missing.

mod access;

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use rustls::{AlertDescription, CertificateError};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, StatusCode};

pub use self::access::ClientArgs;
use super::address::Address;
use crate::error::Usage;
use crate::model::{FORMAT, SNAPSHOT_PATH, Snapshot, Versioned};
use crate::text::time::format_duration;
use crate::text::{printable, shorten};
use crate::tls::{self, ClientTls, Flaw, MAKE_ONE};

const DEFAULT_PORT: u16 = 10479;
/// An idle connection is dropped well before the daemon would close it.
const MAX_IDLE: Duration = Duration::from_secs(5);
const MAX_BODY_MIB: u64 = 128;

/// An HTTP client, made by [`ClientArgs::client`]. Clones share their open connections.
#[derive(Clone, Debug)]
pub struct Client {
    agent: ureq::Agent,
    /// What the flags add to every request. Any of it may be a secret.
    headers: HeaderMap,
    timeout: Duration,
    /// The scheme for an address that names none: `https` once a TLS flag is given.
    pub(super) scheme: &'static str,
}

impl Client {
    fn new(tls: ClientTls, headers: HeaderMap, timeout: Duration) -> Self {
        let prefers_tls = tls.authorities.get().is_some() || tls.identity.is_some();
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .max_idle_age(MAX_IDLE)
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("fnpmu/", env!("CARGO_PKG_VERSION")));
        Self {
            agent: tls::agent(config.build(), tls),
            headers,
            timeout,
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
        for (header, value) in &self.headers {
            request = request.header(header, value);
        }
        if address.is_loopback() {
            // On loopback, compression would only cost the measured host CPU time.
            let config = request.config().proxy(None);
            request = config.accept_encoding("identity").build();
        }
        let failure = |error| failure(error, name, self.timeout);
        let mut response = request.call().map_err(failure)?;
        let (status, mut body) = (response.status(), Vec::new());
        let limit = MAX_BODY_MIB << 20;
        // The limit is on the decompressed size.
        let mut reader = response.body_mut().as_reader().take(limit + 1);
        reader
            .read_to_end(&mut body)
            .map_err(|error| failure(error.into()))?;
        ensure!(
            body.len() as u64 <= limit,
            "the answer from {name} is over the limit of {MAX_BODY_MIB} MiB"
        );
        match status.as_u16() {
            401 => match self.headers.get(AUTHORIZATION).map(|it| it.as_bytes()) {
                None => bail!(
                    "{name} wants to know who asks ({status}): give --user and --password-file, \
                     --bearer-token-file, or a --header such as X-Scope-OrgID"
                ),
                Some(login) if login.starts_with(b"Basic ") => {
                    bail!("{name} refused the user or the password ({status})")
                }
                Some(_) => bail!("{name} refused the token, or wants a --header too ({status})"),
            },
            403 | 429 => bail!("{name} refused the request ({status})"),
            _ => Ok((status, body)),
        }
    }

    /// Makes a server's own words fit for a message. It may have repeated what it was sent.
    pub(super) fn quote(&self, address: &Address, text: &str) -> String {
        let values = self.headers.values().flat_map(|value| value.to_str());
        let url = address.request_url();
        let (_, after_scheme) = url.split_once("://").unwrap_or_default();
        let secrets = values.chain([after_scheme]);
        let words = secrets.flat_map(|it| it.split([' ', ':', '@', '/']));
        // Hiding shorter words would make the text unreadable.
        let long = words.filter(|word| word.len() >= 6 && !address.name.contains(word));
        let hidden = long.fold(text.to_owned(), |text, word| text.replace(word, "…"));
        shorten(&hidden, 300)
    }
}

/// Explains why a request to the server `name` got no response.
fn failure(error: ureq::Error, name: &str, timeout: Duration) -> anyhow::Error {
    let cause = match error {
        ureq::Error::Timeout(_) => {
            let timeout = format_duration(timeout);
            return anyhow!("{name} did not answer within {timeout}: --timeout gives it longer");
        }
        ureq::Error::Io(error) => error,
        // These errors would quote the URL.
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            return anyhow!("the URL of {name} has a character that must be escaped");
        }
        error => std::io::Error::other(error),
    };
    let fix = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(fault)) => {
            return anyhow!("the certificate of {name} {}", printable(&distrust(fault)));
        }
        Some(rustls::Error::AlertReceived(AlertDescription::HandshakeFailure)) => {
            "it may want a client certificate (--tls.cert-file and --tls.key-file), or have a kind \
             of key that fnpmu cannot verify, such as P-521"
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

/// Completes a sentence that begins with a server's certificate.
fn distrust(fault: &CertificateError) -> String {
    use CertificateError::*;
    match fault {
        Other(other) if other.0.is::<Flaw>() => other.0.to_string(),
        NotValidForName | NotValidForNameContext { .. } => format!(
            "is for another name ({fault}). Use a name that it has, or make one for this host: \
             {MAKE_ONE}"
        ),
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            format!("is out of date ({fault}): renew it, or set this host's clock")
        }
        // rustls says `Other` of a self-signed certificate that calls itself an authority.
        UnknownIssuer | BadSignature | Other(_) => {
            "is not trusted: give it, or the authority that has signed it, with --tls.ca-file"
                .into()
        }
        _ => format!("cannot be verified ({fault}). This makes a good one: {MAKE_ONE}"),
    }
}

/// Returns the address at which a daemon serves its snapshot.
fn snapshot_address(text: &str, default_scheme: &str) -> Result<Address, Usage> {
    let mut address = Address::parse(text, default_scheme, Some(DEFAULT_PORT)).ok_or_else(|| {
        Usage(format!(
            "--connect takes a daemon's address: HOST:PORT, or a URL such as http://127.0.0.1:{DEFAULT_PORT}"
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
