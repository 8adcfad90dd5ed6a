//! The `tls_server_config` section of a web configuration.

use std::sync::Arc;

use anyhow::anyhow;
use rustls::ServerConfig;
use rustls::server::NoClientAuth;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::SingleCertAndKey;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::algorithms::{self, variant};
use super::web_config::Reading;
use crate::text::read_small_file;
use crate::tls::{self, Authorities, ClientCheck};
use crate::yaml::{Problem, Value, boolean};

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
    client_allowed_sans: Value,
    pub(super) min_version: Value,
    pub(super) max_version: Value,
    pub(super) cipher_suites: Value,
    pub(super) curve_preferences: Value,
    prefer_server_cipher_suites: Value,
}

#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
enum ClientAuth {
    NoClientCert,
    RequestClientCert,
    RequireAnyClientCert,
    /// The toolkit's older name for the one before.
    RequireClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

#[derive(Clone)]
pub struct Tls {
    pub server: Arc<ServerConfig>,
    /// Whether every client has a certificate from an authority that the file names.
    pub knows_clients: bool,
    pub limits_names: bool,
}

impl Tls {
    /// Loads the certificates and the key. As in the toolkit, a section without any means plain HTTP.
    pub fn read(section: &Value<TlsKeys>, reading: &mut Reading) -> Result<Option<Self>, Problem> {
        let empty = TlsKeys::default();
        let keys = section.mapping()?.unwrap_or(&empty);
        let cert = Pem::of("cert", &keys.cert, &keys.cert_file);
        let key = Pem::of("key", &keys.key, &keys.key_file);
        let ca = Pem::of("client_ca", &keys.client_ca, &keys.client_ca_file);
        let (provider, versions) = algorithms::read(keys, reading)?;
        let auth = variant(&keys.client_auth_type)?;
        if cert.is_none() && key.is_none() && ca.is_none() && auth.is_none() {
            reading.warn(section.problem("this names no certificate, so there is no TLS"));
            return Ok(None);
        }
        let auth = auth.unwrap_or(ClientAuth::NoClientCert);
        let knows_clients = auth == ClientAuth::RequireAndVerifyClientCert && ca.is_some();
        let verifier = client_check(keys, auth, ca, reading)?;
        let lacking = |key| section.problem(format!("this needs `{key}_file` or `{key}`"));
        let chain = cert.ok_or_else(|| lacking("cert"))?;
        let chain = chain.read(reading, tls::own_chain)?;
        let key = key.ok_or_else(|| lacking("key"))?;
        let identity = key.read(reading, |text, name| tls::identity(chain, text, name))?;
        let builder = ServerConfig::builder_with_provider(provider);
        let mut server = (builder.with_protocol_versions(&versions))
            .map_err(|error| section.problem(error))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        let prefers_own = keys.prefer_server_cipher_suites.optional(boolean)?;
        server.ignore_client_order = prefers_own.unwrap_or(true);
        Ok(Some(Self {
            server: Arc::new(server),
            knows_clients,
            limits_names: keys.client_allowed_sans.filled().is_some(),
        }))
    }
}

fn client_check(
    keys: &TlsKeys,
    auth: ClientAuth,
    ca: Option<Pem>,
    reading: &mut Reading,
) -> Result<Arc<dyn ClientCertVerifier>, Problem> {
    use ClientAuth::*;
    const FIX: &str = "use `client_auth_type: RequireAndVerifyClientCert`";
    let is_required = !matches!(
        auth,
        NoClientCert | RequestClientCert | VerifyClientCertIfGiven
    );
    let names = keys
        .client_allowed_sans
        .filled()
        .map(|list| match is_required {
            true => (list.items().iter().map(|it| Ok(it.text()?.to_owned()))).collect(),
            false => Err(list.problem(format!("a client need not show a certificate: {FIX}"))),
        });
    let names = names.transpose()?;
    let warn = |why| reading.warn(keys.client_auth_type.problem(why));
    let authorities = match (auth, ca) {
        (NoClientCert, None) => return Ok(Arc::new(NoClientAuth)),
        (NoClientCert, Some(ca)) => {
            return Err(ca.value.problem(format!("this would go unused: {FIX}")));
        }
        (VerifyClientCertIfGiven | RequireAndVerifyClientCert, Some(ca)) => {
            Some(Authorities::new(ca.read(reading, tls::certificates)?))
        }
        (VerifyClientCertIfGiven | RequireAndVerifyClientCert, None) => {
            warn("without `client_ca_file`, every authority of the system is trusted".into());
            Some(Authorities::of_system())
        }
        (RequestClientCert | RequireAnyClientCert | RequireClientCert, _) => {
            warn(format!(
                "any certificate passes, so to keep clients out, {FIX}"
            ));
            None
        }
    };
    Ok(Arc::new(ClientCheck::new(is_required, authorities, names)))
}

/// PEM text in a key such as `cert`, or the file that `cert_file` names, which comes first.
struct Pem<'a> {
    key: &'static str,
    value: &'a Value,
    is_path: bool,
}

impl<'a> Pem<'a> {
    fn of(key: &'static str, inline: &'a Value, file: &'a Value) -> Option<Self> {
        Some(Self {
            key,
            value: file.filled().or(inline.filled())?,
            is_path: file.filled().is_some(),
        })
    }

    /// `parse` also gets what its errors call the text.
    fn read<T>(
        &self,
        reading: &mut Reading,
        parse: impl FnOnce(&[u8], &str) -> anyhow::Result<T>,
    ) -> Result<T, Problem> {
        let (key, text) = (self.key, self.value.text()?);
        let parsed = if !self.is_path {
            parse(text.as_bytes(), &format!("`{key}`"))
        } else if text.contains("-----BEGIN") {
            // The error for a missing file would quote the private key as its path.
            Err(anyhow!("this is PEM text, not a path: use `{key}`"))
        } else {
            let path = reading.file(text);
            read_small_file(&path).and_then(|text| parse(&text, &format!("{path:?}")))
        };
        parsed.map_err(|why| self.value.problem(format!("{why:#}")))
    }
}
