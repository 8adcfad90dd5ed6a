//! What both ends of a TLS connection need: the cryptography, certificates and keys.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Returns the cryptography that every TLS client and server in fnpmu uses.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far quicker to build than aws-lc"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Parses one or more certificates in PEM form. Errors call the text `source`.
pub fn certificates(text: &[u8], source: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => bail!("{source} holds no certificate in PEM form (BEGIN CERTIFICATE)"),
    }
}

/// Parses a private key in PEM form. The parser's own error is left out, since it may quote the key.
pub fn private_key(text: &[u8], source: &str) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(text).ok();
    key.with_context(|| format!("{source} holds no unencrypted private key in PEM form"))
}
