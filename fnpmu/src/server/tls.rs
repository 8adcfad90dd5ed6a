//! The `tls_server_config` section of a web configuration.

use std::path::Path;
use std::sync::Arc;

use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig};

use super::web_config::section;
use crate::config::one_of;
use crate::tls;
use crate::tls::pem;
use crate::yaml::{Node, Place, Problem};

const NONE: &str = "NoClientCert";
const REQUIRED: &str = "RequireAndVerifyClientCert";
/// The format's other two accept a certificate without verifying it.
const CLIENT_AUTH: [&str; 3] = [NONE, "VerifyClientCertIfGiven", REQUIRED];

#[derive(Clone)]
pub struct Tls {
    pub server: Arc<ServerConfig>,
    pub requires_certificate: bool,
}

impl Tls {
    pub fn read(node: &Node, folder: &Path) -> Result<Self, Problem> {
        let keys = [
            "cert",
            "cert_file",
            "key",
            "key_file",
            "client_ca",
            "client_ca_file",
            "client_auth_type",
            "min_version",
            "max_version",
        ];
        let [cert, cert_file, key, key_file, ca, ca_file, auth, min, max] = section(node, keys)?;
        let (min, max) = (
            word(min, &["TLS12", "TLS13"])?,
            word(max, &["TLS12", "TLS13"])?,
        );
        let versions = match (min, max) {
            (Some("TLS13"), Some("TLS12")) => {
                return Err(node.place.problem("min_version is above max_version"));
            }
            (Some("TLS13"), _) => vec![&TLS13],
            (_, Some("TLS12")) => vec![&TLS12],
            _ => vec![&TLS13, &TLS12],
        };
        let pem = |name, inline, file| Pem::read(node.place, name, inline, file, folder);
        let auth = word(auth, &CLIENT_AUTH)?.unwrap_or(NONE);
        let verifier = match (auth, ca.or(ca_file)) {
            (NONE, None) => WebPkiClientVerifier::no_client_auth(),
            (NONE, Some(ca)) => {
                return Err(ca.place.problem(format!(
                    "this would go unused: add `client_auth_type: {REQUIRED}`"
                )));
            }
            _ => pem("client_ca", ca, ca_file)?
                .parse(|text, name| verifier(text, name, auth == REQUIRED))?,
        };
        let chain = pem("cert", cert, cert_file)?.parse(pem::certificates)?;
        let server = pem("key", key, key_file)?.parse(|text, name| {
            let builder = ServerConfig::builder_with_provider(tls::provider());
            (builder.with_protocol_versions(&versions)?)
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, pem::private_key(text, name)?)
                .map_err(|why| {
                    anyhow::anyhow!("{name} is not a usable key for the certificate: {why}")
                })
        })?;
        Ok(Self {
            server: Arc::new(server),
            requires_certificate: auth == REQUIRED,
        })
    }
}

fn word(node: Option<&Node>, known: &[&'static str]) -> Result<Option<&'static str>, Problem> {
    let choose = |node: &Node| {
        one_of(node.text()?, known, |name| name).map_err(|why| node.place.problem(why))
    };
    node.map(choose).transpose()
}

fn verifier(
    text: &[u8],
    name: &str,
    required: bool,
) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    for root in pem::certificates(text, name)? {
        roots.add(root)?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
    Ok(match required {
        true => builder.build()?,
        false => builder.allow_unauthenticated().build()?,
    })
}

/// Text that one key holds, or that its `_file` twin points to.
struct Pem {
    text: Vec<u8>,
    name: String,
    place: Place,
}

impl Pem {
    fn read(
        section: Place,
        key: &str,
        inline: Option<&Node>,
        file: Option<&Node>,
        folder: &Path,
    ) -> Result<Self, Problem> {
        let (text, name, place) = match (inline, file) {
            (Some(node), None) => (node.text()?.into(), format!("`{key}`"), node.place),
            (None, Some(node)) => {
                let path = folder.join(node.text()?);
                let text =
                    pem::read(&path).map_err(|why| node.place.problem(format!("{why:#}")))?;
                (text, format!("{path:?}"), node.place)
            }
            _ => return Err(section.problem(format!("this needs either `{key}_file` or `{key}`"))),
        };
        Ok(Self { text, name, place })
    }

    fn parse<T>(self, parse: impl FnOnce(&[u8], &str) -> anyhow::Result<T>) -> Result<T, Problem> {
        parse(&self.text, &self.name).map_err(|why| self.place.problem(format!("{why:#}")))
    }
}
