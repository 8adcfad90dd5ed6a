//! `--web.config.file`, in the format that Prometheus's exporters share.

use std::path::Path;

use axum::http::{HeaderMap, HeaderName, HeaderValue};

use super::passwords::Users;
use super::tls::Tls;
use crate::config::{boolean, choices};
use crate::error::Usage;
use crate::tls::pem;
use crate::yaml::{self, Node, Place, Problem};

/// A check takes about a second at this cost, and twice as long at each next one.
const HIGHEST_COST: u32 = 14;
const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];
/// Keys of the format. To pass over one would promise a protection that is not there.
const UNIMPLEMENTED: [&str; 5] = [
    "cipher_suites",
    "client_allowed_sans",
    "curve_preferences",
    "prefer_server_cipher_suites",
    "rate_limit",
];

/// Checked, with its certificates loaded.
#[derive(Default)]
pub struct WebConfig {
    pub(super) tls: Option<Tls>,
    pub(super) users: Users,
    pub(super) headers: HeaderMap,
}

impl WebConfig {
    pub(super) fn read(path: &Path) -> Result<Self, Usage> {
        let bytes =
            pem::read(path).map_err(|error| Usage(format!("--web.config.file: {error:#}")))?;
        let config = Self::parse(&yaml::decode(&bytes), path.parent().unwrap_or(path));
        config.map_err(
            |Problem {
                 place: Place { line, column },
                 message,
             }| { Usage(format!("{}:{line}:{column}: {message}", path.display())) },
        )
    }

    /// Relative paths start at `folder`.
    fn parse(text: &str, folder: &Path) -> Result<Self, Problem> {
        let mut lines = text.lines().map(str::trim);
        if lines.all(|line| matches!(line, "" | "---") || line.starts_with('#')) {
            return Ok(Self::default());
        }
        let root = yaml::parse(text)?;
        let keys = [
            "tls_server_config",
            "basic_auth_users",
            "http_server_config",
        ];
        let [tls, users, http] = section(&root, keys)?;
        let users = users.map_or(Ok(&[][..]), Node::entries)?;
        Ok(Self {
            tls: tls.map(|tls| Tls::read(tls, folder)).transpose()?,
            users: users.iter().map(user).collect::<Result<_, _>>()?,
            headers: http.map(headers).transpose()?.unwrap_or_default(),
        })
    }

    /// Each, and whether it is on.
    pub(super) fn protections(&self) -> [(&'static str, bool); 3] {
        let tls = self.tls.as_ref();
        [
            ("TLS", tls.is_some()),
            (
                "client certificates",
                tls.is_some_and(|tls| tls.requires_certificate),
            ),
            ("passwords", !self.users.is_empty()),
        ]
    }
}

/// The value of each of `keys`. Any other key is an error.
pub(super) fn section<'a, const N: usize>(
    node: &'a Node,
    keys: [&str; N],
) -> Result<[Option<&'a Node>; N], Problem> {
    let mut values = [None; N];
    for (key, value) in node.entries()? {
        let name = key.text()?;
        let Some(index) = keys.iter().position(|known| *known == name) else {
            return Err(key.place.problem(match UNIMPLEMENTED.contains(&name) {
                true => format!("fnpmu does not implement `{name}`: remove it"),
                false => format!("`{name}` is not a key here: {}", choices(name, &keys)),
            }));
        };
        values[index] = Some(value);
    }
    Ok(values)
}

/// No message shows the value, which may be a password.
fn user((key, value): &(Node, Node)) -> Result<(String, String), Problem> {
    let (name, hash) = (key.text()?, value.text()?);
    if name.contains(':') {
        return Err(key
            .place
            .problem("no client can send a name that has a colon"));
    }
    let fault = match hash.parse::<bcrypt::HashParts>().map(|it| it.get_cost()) {
        Ok(4..=HIGHEST_COST) => return Ok((name.into(), hash.into())),
        Ok(cost) => format!("this hash has cost {cost}, outside 4 to {HIGHEST_COST}"),
        Err(_) => "this is not a bcrypt hash".into(),
    };
    let fix = "make one with `htpasswd -nBC 10 NAME`";
    Err(value.place.problem(format!("{fault}: {fix}")))
}

fn headers(http: &Node) -> Result<HeaderMap, Problem> {
    let [http2, headers] = section(http, ["http2", "headers"])?;
    if let Some(http2) = http2
        && boolean(http2.text()?) != Ok(false)
    {
        return Err(http2
            .place
            .problem("fnpmu speaks only HTTP/1.1: say false, or remove the key"));
    }
    let values = headers.map_or(Ok([None; _]), |headers| section(headers, HEADERS))?;
    let mut headers = HeaderMap::new();
    for (name, value) in HEADERS.into_iter().zip(values) {
        let Some(value) = value else { continue };
        let pair = HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value.text()?).ok());
        let (name, value) =
            pair.ok_or_else(|| value.place.problem("a header is one line of plain text"))?;
        headers.insert(name, value);
    }
    Ok(headers)
}
