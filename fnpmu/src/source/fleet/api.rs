//! Instant queries to Prometheus's HTTP API.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::error::Usage;
use crate::source::Client;
use crate::source::address::{Address, redacted};
use crate::text::shorten;

const DEFAULT_PORT: u16 = 9090;

pub struct Prometheus {
    address: Address,
    client: Client,
}

#[derive(Debug, Deserialize)]
pub(super) struct Sample {
    metric: BTreeMap<String, String>,
    #[serde(deserialize_with = "number")]
    pub value: f64,
}

impl Sample {
    /// Returns a label's value. As in Prometheus, an absent label is empty.
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Response<T> {
    Success { data: Data<T> },
    Error { error: String },
}

#[derive(Deserialize)]
struct Data<T> {
    result: T,
}

/// A time in seconds, and a number as text.
type Point = (f64, String);

fn number<'de, D: Deserializer<'de>>(point: D) -> Result<f64, D::Error> {
    Point::deserialize(point).map(|(_, text)| text.parse().unwrap_or(f64::NAN))
}

impl Prometheus {
    /// Takes `HOST`, `HOST:PORT`, or the URL under which `/api/v1` is.
    pub fn new(text: &str, client: Client) -> Result<Self, Usage> {
        // A path means a reverse proxy, which listens on the scheme's own port.
        let has_path = text.trim_end_matches('/').contains('/');
        let address = Address::parse(text, client.scheme, (!has_path).then_some(DEFAULT_PORT));
        let Some(mut address) = address.filter(|_| !text.contains(['?', '#'])) else {
            return Err(Usage(format!(
                "'{}' is not an address of Prometheus; give a URL such as http://127.0.0.1:{DEFAULT_PORT}",
                redacted(text)
            )));
        };
        let path = format!("{}/api/v1/query", address.url.path().trim_end_matches('/'));
        address.url.set_path(&path);
        Ok(Self { address, client })
    }

    pub(super) fn now_ns(&self) -> Result<u64> {
        let (seconds, _): Point = self.get(&[("query", "time()")])?;
        Ok((seconds * 1e9) as u64)
    }

    /// Evaluates `query` at a time. Samples that are NaN or infinite are left out.
    pub(super) fn query(&self, query: &str, unix_ns: u64) -> Result<Vec<Sample>> {
        let time = format!("{:.3}", unix_ns as f64 / 1e9);
        let mut samples: Vec<Sample> = self.get(&[("query", query), ("time", &time)])?;
        samples.retain(|sample| sample.value.is_finite());
        Ok(samples)
    }

    fn get<T: DeserializeOwned>(&self, parameters: &[(&str, &str)]) -> Result<T> {
        let name = &self.address.name;
        let (status, body) = self.client.get(&self.address, parameters)?;
        match serde_json::from_slice(&body) {
            Ok(Response::Success { data }) => Ok(data.result),
            Ok(Response::Error { error }) => {
                bail!("{name} refused a query: {}", shorten(&error, 300))
            }
            Err(_) => Err(self.address.wrong_server(status, "Prometheus")),
        }
    }
}
