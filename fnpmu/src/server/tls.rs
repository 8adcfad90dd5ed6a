//! The `tls_server_config` section of a web configuration.

use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use crate::suggest::one_of;
use crate::text::read_small_file;
use crate::tls;
use crate::yaml::{Problem, Value};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsKeys {
    cert: Value,
    cert_file: Value,
    key: Value,
    key_file: Value,
    client_ca: Value,
    client_ca_file: Value,
    client_auth_type: Value,
    min_version: Value,
    max_version: Value,
}

/// The values of `client_auth_type`. The toolkit's other two accept an unverified certificate.
#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
enum ClientAuth {
    NoClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Version {
    Tls12,
    Tls13,
}

#[derive(Clone)]
pub struct Tls {
    pub server: Arc<ServerConfig>,
    pub requires_certificate: bool,
}

impl Tls {
    /// Loads the certificates and the key. An empty section is an error, and never means plain HTTP.
    pub fn read(section: &Value<TlsKeys>, folder: &Path) -> Result<Self, Problem> {
        let empty = TlsKeys::default();
        let keys = section.mapping()?.unwrap_or(&empty);
        let versions = match (variant(&keys.min_version)?, variant(&keys.max_version)?) {
            (Some(Version::Tls13), Some(Version::Tls12)) => {
                return Err(section.problem("min_version is above max_version"));
            }
            (Some(Version::Tls13), _) => vec![&TLS13],
            (_, Some(Version::Tls12)) => vec![&TLS12],
            _ => vec![&TLS13, &TLS12],
        };
        let pem = PemReader { section, folder };
        let auth = variant(&keys.client_auth_type)?.unwrap_or(ClientAuth::NoClientCert);
        let requires_certificate = auth == ClientAuth::RequireAndVerifyClientCert;
        let verifier = match (auth, keys.client_ca.given().or(keys.client_ca_file.given())) {
            (ClientAuth::NoClientCert, None) => WebPkiClientVerifier::no_client_auth(),
            (ClientAuth::NoClientCert, Some(ca)) => {
                let fix = "add `client_auth_type: RequireAndVerifyClientCert`";
                return Err(ca.problem(format!("this would go unused: {fix}")));
            }
            _ => {
                let parse = |text: &[u8], name: &str| verifier(text, name, requires_certificate);
                pem.read("client_ca", &keys.client_ca, &keys.client_ca_file, parse)?
            }
        };
        let chain = pem.read("cert", &keys.cert, &keys.cert_file, tls::certificates)?;
        let server = pem.read("key", &keys.key, &keys.key_file, |text, name| {
            ServerConfig::builder_with_provider(tls::provider())
                .with_protocol_versions(&versions)?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, tls::private_key(text, name)?)
                .map_err(|why| anyhow!("{name} is not a usable key for the certificate: {why}"))
        })?;
        Ok(Self {
            server: Arc::new(server),
            requires_certificate,
        })
    }
}

/// Parses a value that names a variant of `T`, if its key is present.
fn variant<T: Copy + VariantArray + Into<&'static str>>(
    value: &Value,
) -> Result<Option<T>, Problem> {
    value.optional(|text| match text.contains(char::is_whitespace) {
        // Lines that are indented too far continue this value, and may be those of a private key.
        true => Err("one word belongs here".into()),
        false => one_of(text, T::VARIANTS, T::into),
    })
}

fn verifier(
    text: &[u8],
    name: &str,
    required: bool,
) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    for root in tls::certificates(text, name)? {
        roots.add(root)?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
    Ok(match required {
        true => builder.build()?,
        false => builder.allow_unauthenticated().build()?,
    })
}

struct PemReader<'a> {
    section: &'a Value<TlsKeys>,
    folder: &'a Path,
}

impl PemReader<'_> {
    /// Parses PEM text from a key such as `cert`, or from the file that `cert_file` names. `parse`
    /// also gets what its errors call the text.
    fn read<T>(
        &self,
        key: &str,
        inline: &Value,
        file: &Value,
        parse: impl FnOnce(&[u8], &str) -> anyhow::Result<T>,
    ) -> Result<T, Problem> {
        let parsed = match (inline.given(), file.given()) {
            (Some(_), None) => parse(inline.text()?.as_bytes(), &format!("`{key}`")),
            // The error for a missing file would quote the private key as its path.
            (None, Some(_)) if file.text()?.contains("-----BEGIN") => {
                Err(anyhow!("this is PEM text, not a path: use `{key}`"))
            }
            (None, Some(_)) => {
                let path = self.folder.join(file.text()?);
                read_small_file(&path).and_then(|text| parse(&text, &format!("{path:?}")))
            }
            _ => {
                let why = format!("this needs either `{key}_file` or `{key}`");
                return Err(self.section.problem(why));
            }
        };
        parsed.map_err(|why| inline.given().unwrap_or(file).problem(format!("{why:#}")))
    }
}
