//! The client's flags for TLS, authentication and headers.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use super::Client;
use crate::error::Usage;
use crate::text::{decode, read_small_file};
use crate::tls::{self, Authorities, ClientTls};

const PASSWORD_VARIABLE: &str = "FNPMU_PASSWORD";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ClientArgs {
    /// Trust the authorities or self-signed certificates in this PEM file, instead of the system's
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
    /// A file whose first line is a bearer token
    #[arg(long, value_name = "FILE", conflicts_with = "user")]
    pub bearer_token_file: Option<PathBuf>,
    /// Send this header, such as 'X-Scope-OrgID: shop', or with @FILE each line of a file; repeatable
    #[arg(long = "header", value_name = "NAME: VALUE")]
    pub headers: Vec<String>,
}

impl ClientArgs {
    /// Makes a client that waits for each answer until `timeout`.
    pub fn client(&self, timeout: Duration) -> Result<Client> {
        let client = || anyhow::Ok(Client::new(self.tls()?, self.all_headers()?, timeout));
        Ok(client().map_err(|error| Usage(format!("{error:#}")))?)
    }

    fn tls(&self) -> Result<ClientTls> {
        let mut client = ClientTls::default();
        if let Some(path) = &self.ca_file {
            let certificates = tls::certificates(&read_small_file(path)?, &format!("{path:?}"))?;
            client.authorities = Arc::new(Authorities::new(certificates)).into();
        }
        if let Some((path, key)) = self.cert_file.as_ref().zip(self.key_file.as_ref()) {
            let chain = tls::own_chain(&read_small_file(path)?, &format!("{path:?}"))?;
            let identity = tls::identity(chain, &read_small_file(key)?, &format!("{key:?}"));
            client.identity = Some(identity?);
        }
        Ok(client)
    }

    /// No error quotes a header, since any may hold a secret.
    fn all_headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for flag in &self.headers {
            let file = flag.strip_prefix('@').map(|path| read_text(path.as_ref()));
            let text = file.unwrap_or_else(|| Ok(flag.clone()))?;
            for line in text.lines().filter(|line| !line.trim().is_empty()) {
                let header = line.split_once([':', '=']).and_then(|(name, value)| {
                    let name = HeaderName::try_from(name.trim()).ok();
                    name.zip(secret(value.trim()))
                });
                let (name, value) = header.context("--header takes 'NAME: VALUE', or @FILE")?;
                headers.append(name, value);
            }
        }
        if let Some(login) = self.login()? {
            let why = "the token has a character that no header can hold";
            headers.insert(AUTHORIZATION, secret(&login).context(why)?);
        }
        Ok(headers)
    }

    /// Returns the value of the `Authorization` header, if a user or a token is given.
    fn login(&self) -> Result<Option<String>> {
        if let Some(path) = &self.bearer_token_file {
            let token = first_line(path)?;
            ensure!(
                !token.trim().is_empty(),
                "{path:?} does not begin with a token"
            );
            return Ok(Some(format!("Bearer {}", token.trim())));
        }
        let Some(user) = &self.user else {
            return Ok(None);
        };
        let places = format!("--password-file or ${PASSWORD_VARIABLE}");
        ensure!(
            !user.contains(':'),
            "--user takes only a name: give the password in {places}"
        );
        let password = match (&self.password_file, env::var_os(PASSWORD_VARIABLE)) {
            (Some(path), _) => first_line(path)?.into_bytes(),
            (None, Some(password)) => password.into_encoded_bytes(),
            (None, None) => anyhow::bail!("--user needs a password, in {places}"),
        };
        let pair = BASE64_STANDARD.encode([user.as_bytes(), b":", &password].concat());
        Ok(Some(format!("Basic {pair}")))
    }
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn read_text(path: &Path) -> Result<String> {
    decode(&read_small_file(path)?).with_context(|| format!("cannot read {path:?}"))
}

fn first_line(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    Ok(text
        .split(['\r', '\n'])
        .next()
        .unwrap_or_default()
        .to_owned())
}
