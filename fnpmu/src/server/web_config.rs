//! `--web.config.file`, in the format of Prometheus's exporter toolkit.

use std::path::{Path, PathBuf};

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::passwords::Users;
use super::rate_limit::{RateKeys, RateLimit};
use super::tls::{Tls, TlsKeys};
use crate::error::Usage;
use crate::suggest::suggestion;
use crate::text::read_small_file;
use crate::yaml::{self, Pairs, Problem, Schema, Value, boolean};

/// The highest bcrypt cost. Checking a password takes about a minute at 20, and halves with each step.
const MAX_COST: u32 = 20;
/// The headers that can be set, each with its values if it has only a few.
const HEADERS: [(&str, &[&str]); 5] = [
    ("Content-Security-Policy", &[]),
    ("Strict-Transport-Security", &[]),
    ("X-Content-Type-Options", &["nosniff"]),
    ("X-Frame-Options", &["deny", "sameorigin"]),
    ("X-XSS-Protection", &[]),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WebKeys {
    tls_server_config: Value<TlsKeys>,
    basic_auth_users: Value<Pairs>,
    http_server_config: Value<HttpKeys>,
    rate_limit: Value<RateKeys>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpKeys {
    http2: Value,
    headers: Value<Pairs>,
}

impl Schema for WebKeys {
    const HAS_SECRETS: bool = true;

    fn refuse_key(_: &str) -> Option<String> {
        None
    }
}

/// A web configuration that has been checked, with its certificates loaded.
#[derive(Default)]
pub struct WebConfig {
    pub(super) tls: Option<Tls>,
    pub(super) users: Users,
    pub(super) headers: HeaderMap,
    pub(super) rate_limit: Option<RateLimit>,
    /// The file as it was read, and the files that it names.
    pub(super) source: Vec<u8>,
    pub(super) pem_files: Vec<PathBuf>,
}

/// What is gathered on the way through a web configuration.
pub struct Reading<'a> {
    path: &'a Path,
    pem_files: Vec<PathBuf>,
}

impl Reading<'_> {
    pub fn warn(&self, problem: Problem) {
        tracing::warn!("{}", problem.in_file(self.path));
    }

    /// Notes a file that the configuration names, and returns its path.
    pub fn file(&mut self, name: &str) -> PathBuf {
        let path = self.path.with_file_name("").join(name);
        self.pem_files.push(path.clone());
        path
    }
}

impl WebConfig {
    pub(super) fn read(path: &Path) -> Result<Self, Usage> {
        let bytes = read_small_file(path)
            .map_err(|error| Usage(format!("--web.config.file: {error:#}")))?;
        Self::of_source(bytes, path)
    }

    pub(super) fn of_source(source: Vec<u8>, path: &Path) -> Result<Self, Usage> {
        let pem_files = Vec::new();
        let config = Self::parse(source, Reading { path, pem_files });
        config.map_err(|problem| Usage(problem.in_file(path)))
    }

    fn parse(source: Vec<u8>, mut reading: Reading) -> Result<Self, Problem> {
        let (root, empty) = (yaml::parse::<WebKeys>(&source)?, WebKeys::default());
        let keys = root.mapping()?.unwrap_or(&empty);
        let tls = keys.tls_server_config.given();
        let tls = tls.map(|tls| Tls::read(tls, &mut reading)).transpose()?;
        let users = keys.basic_auth_users.mapping()?.into_iter().flatten();
        let http = keys.http_server_config.mapping()?;
        let rate_limit = keys.rate_limit.mapping()?.map(RateLimit::read);
        Ok(Self {
            tls: tls.flatten(),
            users: users.map(user).collect::<Result<_, _>>()?,
            headers: http.map(headers).transpose()?.unwrap_or_default(),
            rate_limit: rate_limit.transpose()?.flatten(),
            pem_files: reading.pem_files,
            source,
        })
    }

    /// Whether only clients that have proved who they are get an answer.
    pub(super) fn authenticates(&self) -> bool {
        !self.users.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.knows_clients)
    }

    /// Names a protection that `old` has and this configuration lacks.
    pub(super) fn protection_lost_since(&self, old: &Self) -> Option<&'static str> {
        let protections = |it: &Self| {
            let tls = it.tls.as_ref();
            [
                ("TLS", tls.is_some()),
                (
                    "client certificates",
                    tls.is_some_and(|it| it.knows_clients),
                ),
                ("client_allowed_sans", tls.is_some_and(|it| it.limits_names)),
                ("passwords", !it.users.is_empty()),
            ]
        };
        let mut pairs = protections(old).into_iter().zip(protections(self));
        pairs.find_map(|((name, had), (_, has))| (had && !has).then_some(name))
    }
}

/// Checks a user's name and hash. No error quotes the hash, which may be a password by mistake.
fn user((key, value): (&Value, &Value)) -> Result<(String, String), Problem> {
    let (name, hash) = (key.text()?, value.text()?);
    if name.contains(':') {
        return Err(key.problem("no client can send a name that has a colon"));
    }
    let fault = match hash.parse::<bcrypt::HashParts>().map(|it| it.get_cost()) {
        Ok(4..=MAX_COST) => return Ok((name.into(), hash.into())),
        Ok(cost) => format!("this hash has cost {cost}, outside 4 to {MAX_COST}"),
        Err(_) => "this is not a bcrypt hash".into(),
    };
    let fix = "make one with `htpasswd -nBC 10 NAME`";
    Err(value.problem(format!("{fault}: {fix}")))
}

/// Checks `http_server_config`, and returns the headers that it adds to every response.
fn headers(http: &HttpKeys) -> Result<HeaderMap, Problem> {
    // This key only allows HTTP/2. Every client that speaks it falls back to HTTP/1.1.
    http.http2.optional(boolean)?;
    let mut headers = HeaderMap::new();
    for (name, value) in http.headers.mapping()?.into_iter().flatten() {
        let (name, allowed) = name.parse(|text| {
            let known = HEADERS.iter().find(|(name, _)| *name == text);
            let known = HeaderName::try_from(text).ok().zip(known.map(|it| it.1));
            let names = HEADERS.map(|(name, _)| name);
            known.ok_or_else(|| format!("unknown header: {}", suggestion(text, &names)))
        })?;
        let text = value.text()?;
        if !allowed.is_empty() && !allowed.iter().any(|it| it.eq_ignore_ascii_case(text)) {
            return Err(value.problem(format!("this header takes {}", allowed.join(" or "))));
        }
        let why = "a header is one line of plain text";
        let value = value.parse(|text| HeaderValue::try_from(text).or(Err(why)))?;
        headers.insert(name, value);
    }
    Ok(headers)
}
