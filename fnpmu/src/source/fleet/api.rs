//! Instant queries to Prometheus's HTTP API.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Uri;

use crate::error::Usage;
use crate::source::Client;
use crate::source::client::server_name;
use crate::text::{printable, shorten};

const DEFAULT_PORT: u16 = 9090;

pub struct Prometheus {
    uri: Uri,
    client: Client,
}

#[derive(Debug)]
pub(super) struct Sample {
    labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Sample {
    /// To Prometheus, an absent label and an empty one are the same.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer<T> {
    Success { data: Data<T> },
    Error { error: String },
}

#[derive(Deserialize)]
struct Data<T> {
    result: T,
}

/// A time in seconds, and a number as text.
type Point = (f64, String);

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    value: Point,
}

impl Prometheus {
    /// `address` is `HOST`, `HOST:PORT`, or the URL under which `/api/v1` is.
    pub fn new(address: &str, client: Client) -> Result<Self, Usage> {
        let base = address.trim_end_matches('/');
        let url = match base {
            _ if base.contains("://") => base.to_owned(),
            _ if base.contains([':', '/']) => format!("{}://{base}", client.scheme()),
            _ => format!("{}://{base}:{DEFAULT_PORT}", client.scheme()),
        };
        let uri = format!("{url}/api/v1/query")
            .parse::<Uri>()
            .ok()
            .filter(|uri| {
                let host = uri.host().unwrap_or_default();
                // `Uri` takes a port that is not a number for no port at all.
                let has_sound_port = server_name(uri) == host || uri.port_u16().is_some();
                matches!(uri.scheme_str(), Some("http" | "https"))
                    && !host.is_empty()
                    && has_sound_port
                    && !url.contains(['?', '#'])
            });
        let shown = printable(address.rsplit('@').next().unwrap_or_default());
        uri.map(|uri| Self { uri, client }).ok_or_else(|| {
            Usage(format!("'{shown}' is not an address of Prometheus; give a URL such as http://127.0.0.1:{DEFAULT_PORT}"))
        })
    }

    pub(super) fn now_ns(&self) -> Result<u64> {
        let (seconds, _): Point = self.ask(&[("query", "time()")])?;
        Ok((seconds * 1e9) as u64)
    }

    /// Leaves out samples that are not numbers.
    pub(super) fn query(&self, query: &str, unix_ns: u64) -> Result<Vec<Sample>> {
        let time = format!("{:.3}", unix_ns as f64 / 1e9);
        let all: Vec<Series> = self.ask(&[("query", query), ("time", &time)])?;
        let sample = |series: Series| {
            let value = series
                .value
                .1
                .parse()
                .ok()
                .filter(|value: &f64| value.is_finite())?;
            Some(Sample {
                labels: series.metric,
                value,
            })
        };
        Ok(all.into_iter().filter_map(sample).collect())
    }

    fn ask<T: DeserializeOwned>(&self, parameters: &[(&str, &str)]) -> Result<T> {
        let name = server_name(&self.uri);
        let (status, body) = self.client.get(&self.uri, parameters)?;
        match serde_json::from_slice(&body) {
            Ok(Answer::Success { data }) => Ok(data.result),
            Ok(Answer::Error { error }) => {
                bail!("{name} refused a query: {}", shorten(&error, 300))
            }
            Err(_) => bail!(
                "{name} answered {status} for {} with no result; is it Prometheus?",
                self.uri.path()
            ),
        }
    }
}
