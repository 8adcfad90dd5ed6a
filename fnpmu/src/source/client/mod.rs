//! Asks a running `fnpmu serve`, or another HTTP server, for something.

mod access;

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, StatusCode, Uri};
use ureq::tls::TlsConfig;

pub use self::access::ClientArgs;
use crate::error::Usage;
use crate::model::SNAPSHOT_PATH;
use crate::model::{FORMAT, Snapshot};
use crate::text::{printable, shorten};

const DEFAULT_PORT: u16 = 10479;
const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_BODY_MIB: u64 = 128;

/// Made by [`ClientArgs::client`]. Clones share their open connections.
#[derive(Clone, Debug)]
pub struct Client {
    agent: ureq::Agent,
    login: Option<HeaderValue>,
    prefers_tls: bool,
}

impl Client {
    fn new(tls: TlsConfig, login: Option<HeaderValue>, prefers_tls: bool) -> Self {
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            // Well before the daemon closes an idle connection.
            .max_idle_age(TIMEOUT)
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(tls)
            .user_agent(concat!("fnpmu/", env!("CARGO_PKG_VERSION")));
        Self {
            agent: config.build().new_agent(),
            login,
            prefers_tls,
        }
    }

    /// The scheme of an address that names none: `https` once a TLS flag is given.
    pub fn scheme(&self) -> &'static str {
        if self.prefers_tls { "https" } else { "http" }
    }

    /// `address` is `HOST`, `HOST:PORT`, `:PORT`, or the URL of the daemon, its metrics or its snapshot.
    pub fn fetch_snapshot(&self, address: &str) -> Result<Snapshot> {
        let uri = snapshot_uri(address, self.scheme())?;
        let (name, path) = (server_name(&uri), uri.path());
        match self.get(&uri, &[])? {
            (StatusCode::OK, body) => decode(&body, name),
            (StatusCode::SERVICE_UNAVAILABLE, _) => {
                bail!("{name} has no snapshot: it is starting, or its collector has stopped")
            }
            (status, _) => bail!("{name} answered {status} for {path}; is it `fnpmu serve`?"),
        }
    }

    /// Any answer but a refusal, which is an error. The pairs of `query` are escaped here.
    pub fn get(&self, uri: &Uri, query: &[(&str, &str)]) -> Result<(StatusCode, Vec<u8>)> {
        let name = server_name(uri);
        let mut request = self.agent.get(uri).query_pairs(query.iter().copied());
        if let Some(login) = &self.login {
            request = request.header(AUTHORIZATION, login);
        }
        if is_loopback(uri) {
            // Compressing would only cost the measured host time.
            request = (request.config().proxy(None).accept_encoding("identity")).build();
        }
        let mut response = request.call().map_err(|error| failure(error, uri))?;
        let (status, mut body) = (response.status(), Vec::new());
        let limit = LARGEST_BODY_MIB << 20;
        // The limit is on the unpacked size.
        (response.body_mut().as_reader().take(limit + 1))
            .read_to_end(&mut body)
            .map_err(|error| failure(error.into(), uri))?;
        ensure!(
            body.len() as u64 <= limit,
            "the answer from {name} is over the limit of {LARGEST_BODY_MIB} MiB"
        );
        match status.as_u16() {
            401 if self.login.is_none() => {
                bail!("{name} wants a password ({status}): give --user and --password-file")
            }
            401 => bail!("{name} refused the user or the password ({status})"),
            403 | 429 => bail!("{name} refused the request ({status})"),
            400 if memchr::memmem::find(&body, b"HTTPS").is_some() => {
                bail!(
                    "{name} speaks TLS: use https://{name}, with --tls.ca-file for a private authority"
                )
            }
            _ => Ok((status, body)),
        }
    }
}

fn failure(error: ureq::Error, uri: &Uri) -> anyhow::Error {
    let name = server_name(uri);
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

/// The host and port, without any password.
pub fn server_name(uri: &Uri) -> &str {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    authority.rsplit('@').next().unwrap_or_default()
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || (host.parse::<IpAddr>()).is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Where a daemon serves its snapshot.
pub(super) fn snapshot_uri(address: &str, default_scheme: &str) -> Result<Uri, Usage> {
    let invalid = || {
        let shown = printable(address.rsplit('@').next().unwrap_or_default());
        Usage(format!(
            "'{shown}' is not a daemon's address; give HOST:PORT or a URL such as http://127.0.0.1:{DEFAULT_PORT}"
        ))
    };
    let has_scheme = address.contains("://");
    let url = match address {
        _ if has_scheme => address.to_owned(),
        _ if address.starts_with(':') => format!("{default_scheme}://127.0.0.1{address}"),
        _ => format!("{default_scheme}://{address}"),
    };
    let given: Uri = url.parse().map_err(|_| invalid())?;
    let (Some(scheme @ ("http" | "https")), Some(authority)) =
        (given.scheme_str(), given.authority())
    else {
        return Err(invalid());
    };
    // `Uri` takes a port that is not a number for no port at all.
    let bare = authority.as_str().ends_with(authority.host());
    if authority.host().is_empty() || (!bare && authority.port_u16().is_none()) {
        return Err(invalid());
    }
    let port = if bare && !has_scheme {
        format!(":{DEFAULT_PORT}")
    } else {
        String::new()
    };
    let path = given.path().trim_end_matches('/');
    let prefix = (path
        .strip_suffix(SNAPSHOT_PATH)
        .or(path.strip_suffix("/metrics")))
    .unwrap_or(path);
    let uri = format!("{scheme}://{authority}{port}{prefix}{SNAPSHOT_PATH}");
    uri.parse().map_err(|_| invalid())
}

fn decode(body: &[u8], name: &str) -> Result<Snapshot> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let snapshot = serde_json::from_slice::<Snapshot>(body);
    // A newer format need not parse, and its number explains more than the parser's error.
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
        let name = |address| snapshot_uri(address, "http").map(|uri| server_name(&uri).to_owned());
        assert_eq!(name("db1").unwrap(), "db1:10479");
        assert_eq!(name(":80").unwrap(), "127.0.0.1:80");
        assert_eq!(name("[::1]").unwrap(), "[::1]:10479");
        assert_eq!(name("https://db1/fnpmu").unwrap(), "db1");
        for address in ["", "ftp://db1", "db1:port", "db1:99999", "a b", "http://"] {
            assert!(name(address).is_err(), "{address}");
        }
    }
}
