//! The client's flags for TLS and basic authentication.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::HeaderValue;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::Client;
use crate::error::Usage;
use crate::text::read_small_file;
use crate::tls::{certificates, private_key, provider};

const PASSWORD_VARIABLE: &str = "FNPMU_PASSWORD";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ClientArgs {
    /// Trust the authorities in this PEM file, instead of the public ones
    #[arg(long = "tls.ca-file", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Present this client certificate
    #[arg(long = "tls.cert-file", value_name = "FILE", requires = "key_file")]
    pub cert_file: Option<PathBuf>,
    /// The key of the client certificate
    #[arg(long = "tls.key-file", value_name = "FILE", requires = "cert_file")]
    pub key_file: Option<PathBuf>,
    /// Log in as this user, with the password in --password-file or $FNPMU_PASSWORD
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE", requires = "user")]
    pub password_file: Option<PathBuf>,
}

impl ClientArgs {
    pub fn client(&self) -> Result<Client> {
        let client = || {
            let prefers_tls = self.ca_file.is_some() || self.cert_file.is_some();
            anyhow::Ok(Client::new(self.tls()?, self.login()?, prefers_tls))
        };
        Ok(client().map_err(|error| Usage(format!("{error:#}")))?)
    }

    fn tls(&self) -> Result<TlsConfig> {
        let chain = |path| {
            let chain = certificates(&read_small_file(path)?, &format!("{path:?}"))?;
            let owned = chain
                .iter()
                .map(|der| Certificate::from_der(der).to_owned());
            anyhow::Ok(Vec::from_iter(owned))
        };
        let provider = provider();
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.clone());
        if let Some(path) = &self.ca_file {
            tls = tls.root_certs(RootCerts::new_with_certs(&chain(path)?));
        }
        if let Some((certificate, path)) = self.cert_file.as_ref().zip(self.key_file.as_ref()) {
            let text = read_small_file(path)?;
            let key = private_key(&text, &format!("{path:?}"))?;
            let chain = chain(certificate)?;
            let ders = chain.iter().map(|it| it.der().to_vec().into()).collect();
            if let Err(error) = rustls::sign::CertifiedKey::from_der(ders, key, &provider) {
                anyhow::bail!("{path:?} is not a usable key for {certificate:?}: {error}");
            }
            let key = PrivateKey::from_pem(&text)?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
        }
        Ok(tls.build())
    }

    /// Builds the `Authorization` header, if a user is given.
    fn login(&self) -> Result<Option<HeaderValue>> {
        let Some(user) = &self.user else {
            return Ok(None);
        };
        let places = format!("--password-file or ${PASSWORD_VARIABLE}");
        anyhow::ensure!(
            !user.contains(':'),
            "--user takes only a name: give the password in {places}"
        );
        let password = match (&self.password_file, env::var_os(PASSWORD_VARIABLE)) {
            (Some(path), _) => {
                let mut text = read_small_file(path)?;
                text.truncate(memchr::memchr2(b'\r', b'\n', &text).unwrap_or(text.len()));
                text
            }
            (None, Some(password)) => password.into_encoded_bytes(),
            (None, None) => anyhow::bail!("--user needs a password, in {places}"),
        };
        let pair = BASE64_STANDARD.encode([user.as_bytes(), b":", &password].concat());
        let mut header = HeaderValue::try_from(format!("Basic {pair}"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}
