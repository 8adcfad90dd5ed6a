//! Reads a snapshot from a running `fnpmu serve`.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{anyhow, bail};
use serde::Deserialize;
use ureq::http::Uri;

use super::http::SNAPSHOT_PATH;
use super::printable;
use crate::error::Usage;
use crate::model::{FORMAT, Snapshot};

const DEFAULT_PORT: u16 = 10479;
const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_BODY_MIB: u64 = 128;

/// `address` is `HOST`, `HOST:PORT`, `:PORT`, or the URL of the daemon, its metrics or its snapshot.
pub fn fetch_snapshot(address: &str) -> anyhow::Result<Snapshot> {
    Endpoint::parse(address)?.fetch()
}

/// Where a daemon serves its snapshot.
#[derive(Debug)]
pub(super) struct Endpoint {
    uri: Uri,
}

impl Endpoint {
    pub fn parse(address: &str) -> Result<Self, Usage> {
        let invalid = || {
            let shown = printable(address.rsplit('@').next().unwrap_or_default());
            Usage(format!(
                "'{shown}' is not a daemon's address; give HOST:PORT or a URL such as http://127.0.0.1:{DEFAULT_PORT}"
            ))
        };
        let has_scheme = address.contains("://");
        let url = match address {
            _ if has_scheme => address.to_owned(),
            _ if address.starts_with(':') => format!("http://127.0.0.1{address}"),
            _ => format!("http://{address}"),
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
        Ok(Self {
            uri: uri.parse().map_err(|_| invalid())?,
        })
    }

    /// The host and port, without any password.
    pub fn name(&self) -> &str {
        let authority = self
            .uri
            .authority()
            .map_or("", |authority| authority.as_str());
        authority.rsplit('@').next().unwrap_or_default()
    }

    fn is_loopback(&self) -> bool {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || (host.parse::<IpAddr>()).is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
    }

    pub fn fetch(&self) -> anyhow::Result<Snapshot> {
        let name = self.name();
        let mut config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("fnpmu/", env!("CARGO_PKG_VERSION")));
        if self.is_loopback() {
            config = config.proxy(None);
        }
        let failed = |error| match error {
            ureq::Error::Timeout(_) => {
                anyhow!("{name} did not answer within {} s", TIMEOUT.as_secs())
            }
            ureq::Error::BodyExceedsLimit(_) => {
                anyhow!("the snapshot from {name} is over the limit of {LARGEST_BODY_MIB} MiB")
            }
            error => {
                let cause = match error {
                    ureq::Error::Io(error) => error.to_string(),
                    error => error.to_string(),
                };
                anyhow!(
                    "cannot reach {name}: {}; check that `fnpmu serve` listens there",
                    printable(&cause)
                )
            }
        };
        let mut response = (config.build().new_agent().get(&self.uri).call()).map_err(failed)?;
        match response.status().as_u16() {
            200 => {}
            503 => bail!("{name} has no snapshot: it is starting, or its collector has stopped"),
            401 | 403 => bail!("{name} refused the request ({})", response.status()),
            _ => bail!(
                "{name} answered {} for {}; is it `fnpmu serve`?",
                response.status(),
                self.uri.path()
            ),
        }
        let body = response
            .body_mut()
            .with_config()
            .limit(LARGEST_BODY_MIB << 20);
        decode(&body.read_to_vec().map_err(failed)?, name)
    }
}

fn decode(body: &[u8], name: &str) -> anyhow::Result<Snapshot> {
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
        let cause = super::text::shorten(&error.to_string(), 120);
        anyhow!("{name} did not send a snapshot ({cause}); is it `fnpmu serve`?")
    })
}
