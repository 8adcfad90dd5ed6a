//! Instant queries to Prometheus's HTTP API.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Deserializer};

use crate::error::Usage;
use crate::source::Client;
use crate::source::address::Address;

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
enum Response {
    Success {
        data: Data,
        #[serde(default)]
        warnings: Vec<String>,
        /// A cluster of VictoriaMetrics sends this in place of a warning.
        #[serde(default, rename = "isPartial")]
        is_partial: bool,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Sample>,
}

/// Queries that are all evaluated at one time.
pub(super) struct Reading<'a> {
    prometheus: &'a Prometheus,
    pub unix_ns: u64,
    /// What the server has said about its answers.
    pub warnings: BTreeSet<String>,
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
        // No message repeats the URL, which may hold a secret.
        if text.contains(['?', '#']) {
            let why = "the URL of --prometheus cannot have a ? or a #: send a token with \
                       --bearer-token-file or --header";
            return Err(Usage(why.into()));
        }
        let Some(mut address) = address else {
            return Err(Usage(format!(
                "--prometheus takes HOST:PORT, or a URL such as http://127.0.0.1:{DEFAULT_PORT}"
            )));
        };
        let path = format!("{}/api/v1/query", address.url.path().trim_end_matches('/'));
        address.url.set_path(&path);
        Ok(Self { address, client })
    }

    /// Begins a reading by the server's clock, which stamps the samples.
    pub(super) fn now(&self) -> Result<Reading<'_>> {
        let mut reading = self.at(0);
        // Servers differ in the type of a bare `time()`.
        let now = reading.get(&[("query", "vector(time())")])?.pop();
        let now = now.with_context(|| format!("{} does not tell its time", self.address.name))?;
        reading.unix_ns = (now.value * 1e9) as u64;
        Ok(reading)
    }

    pub(super) fn at(&self, unix_ns: u64) -> Reading<'_> {
        Reading {
            prometheus: self,
            unix_ns,
            warnings: BTreeSet::new(),
        }
    }
}

impl Reading<'_> {
    /// Evaluates `query`. Samples that are NaN or infinite are left out.
    pub fn query(&mut self, query: &str) -> Result<Vec<Sample>> {
        let time = format!("{:.3}", self.unix_ns as f64 / 1e9);
        let mut samples = self.get(&[("query", query), ("time", &time)])?;
        samples.retain(|sample| sample.value.is_finite());
        Ok(samples)
    }

    /// Evaluates a query that has at most one sample. Without one, the result is 0.
    pub fn number(&mut self, query: &str) -> Result<f64> {
        Ok(self.query(query)?.pop().map_or(0.0, |sample| sample.value))
    }

    fn get(&mut self, parameters: &[(&str, &str)]) -> Result<Vec<Sample>> {
        let Prometheus { address, client } = self.prometheus;
        let (name, quote) = (&address.name, |text: &str| client.quote(address, text));
        let (status, body) = client.get(address, parameters)?;
        match serde_json::from_slice(&body) {
            Ok(Response::Success {
                data,
                mut warnings,
                is_partial,
            }) => {
                warnings.extend(is_partial.then(|| "some of its storage did not answer".into()));
                let worded =
                    |it: &String| format!("The sums may be incomplete. {name} says: {}", quote(it));
                self.warnings.extend(warnings.iter().map(worded));
                Ok(data.result)
            }
            Ok(Response::Error { error }) => bail!("{name} refused a query: {}", quote(&error)),
            Err(_) => Err(address.wrong_server(status, "Prometheus")),
        }
    }
}
