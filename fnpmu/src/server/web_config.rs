//! `--web.config.file`, in the format of Prometheus's exporter toolkit.

use std::path::Path;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::passwords::Users;
use super::tls::{Tls, TlsKeys};
use crate::error::Usage;
use crate::suggest::suggestion;
use crate::text::read_small_file;
use crate::yaml::{self, Pairs, Problem, Schema, Value, boolean};

/// The highest bcrypt cost. Checking a password takes about a second at 14, and doubles with each step.
const MAX_COST: u32 = 14;
const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];
/// The toolkit's keys that fnpmu refuses. Ignoring one would promise a protection that is not there.
const UNIMPLEMENTED: [&str; 5] = [
    "cipher_suites",
    "client_allowed_sans",
    "curve_preferences",
    "prefer_server_cipher_suites",
    "rate_limit",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WebKeys {
    tls_server_config: Value<TlsKeys>,
    basic_auth_users: Value<Pairs>,
    http_server_config: Value<HttpKeys>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpKeys {
    http2: Value,
    headers: Value<Pairs>,
}

impl Schema for WebKeys {
    const HAS_SECRETS: bool = true;

    fn refuse_key(key: &str) -> Option<String> {
        let message = || format!("fnpmu does not implement `{key}`: remove it");
        UNIMPLEMENTED.contains(&key).then(message)
    }
}

/// A web configuration that has been checked, with its certificates loaded.
#[derive(Default)]
pub struct WebConfig {
    pub(super) tls: Option<Tls>,
    pub(super) users: Users,
    pub(super) headers: HeaderMap,
}

impl WebConfig {
    pub(super) fn read(path: &Path) -> Result<Self, Usage> {
        let bytes = read_small_file(path)
            .map_err(|error| Usage(format!("--web.config.file: {error:#}")))?;
        let config = Self::parse(&bytes, path.parent().unwrap_or(path));
        config.map_err(|problem| Usage(problem.in_file(path)))
    }

    /// Parses a file whose relative paths start at `folder`.
    fn parse(bytes: &[u8], folder: &Path) -> Result<Self, Problem> {
        let root = yaml::parse::<WebKeys>(bytes)?;
        let Some(keys) = root.mapping()? else {
            return Ok(Self::default());
        };
        let tls = keys.tls_server_config.given();
        let users = keys.basic_auth_users.mapping()?.into_iter().flatten();
        let http = keys.http_server_config.mapping()?;
        Ok(Self {
            tls: tls.map(|tls| Tls::read(tls, folder)).transpose()?,
            users: users.map(user).collect::<Result<_, _>>()?,
            headers: http.map(headers).transpose()?.unwrap_or_default(),
        })
    }

    /// Names a protection that `old` has and this configuration lacks.
    pub(super) fn protection_lost_since(&self, old: &Self) -> Option<&'static str> {
        let verifies = |it: &Self| it.tls.as_ref().is_some_and(|tls| tls.requires_certificate);
        if old.tls.is_some() && self.tls.is_none() {
            Some("TLS")
        } else if verifies(old) && !verifies(self) {
            Some("client certificates")
        } else {
            (!old.users.is_empty() && self.users.is_empty()).then_some("passwords")
        }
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
    http.http2.optional(|text| match boolean(text) {
        Ok(false) => Ok(()),
        _ => Err("fnpmu speaks only HTTP/1.1: say false, or remove the key"),
    })?;
    let mut headers = HeaderMap::new();
    for (name, value) in http.headers.mapping()?.into_iter().flatten() {
        let name = name.parse(|text| match HeaderName::try_from(text) {
            Ok(name) if HEADERS.contains(&text) => Ok(name),
            _ => Err(format!("unknown header: {}", suggestion(text, &HEADERS))),
        })?;
        let why = "a header is one line of plain text";
        let value = value.parse(|text| HeaderValue::try_from(text).or(Err(why)))?;
        headers.insert(name, value);
    }
    Ok(headers)
}
