//! What both ends of a TLS connection need: the cryptography, certificates, keys and trust.

mod certificate;
mod connector;
mod secp521r1;
mod trust;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

pub use self::certificate::{Flaw, MAKE_ONE};
pub use self::connector::{ClientTls, agent};
pub use self::secp521r1::SECP521R1;
pub use self::trust::{Authorities, ClientCheck};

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
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => bail!("{source} holds no certificate in PEM form (BEGIN CERTIFICATE)"),
    }
}

/// Parses the certificates that this end presents, and refuses one that rustls cannot take.
pub fn own_chain(text: &[u8], source: &str) -> Result<Vec<CertificateDer<'static>>> {
    let chain = certificates(text, source)?;
    match Flaw::of(&chain[0]) {
        Some(flaw) => bail!("{source} {flaw}"),
        None => Ok(chain),
    }
}

/// Joins `chain` with the private key in `text`. The parser's own error is left out, since it may
/// quote the key.
pub fn identity(
    chain: Vec<CertificateDer<'static>>,
    text: &[u8],
    source: &str,
) -> Result<Arc<CertifiedKey>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let key = PrivateKeyDer::from_pem_slice(text).ok().with_context(|| {
        format!(
            "{source} holds no unencrypted private key in PEM form. \
             `openssl pkey -in OLD -out NEW` takes a passphrase off"
        )
    })?;
    let identity = CertifiedKey::from_der(chain, key, &provider());
    let unusable = |why| anyhow!("{source} is not a usable key for the certificate: {why}");
    identity.map(Arc::new).map_err(unusable)
}
