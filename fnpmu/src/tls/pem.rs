//! Certificates and keys, as both ends of a connection read them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A system's whole bundle of authorities is a quarter of this.
const LARGEST_FILE: u64 = 1 << 20;

/// A small file of settings or secrets.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {path:?}"))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "{path:?} is over the limit of 1 MiB"
    );
    Ok(bytes)
}

/// At least one. `source` names the text in errors.
pub fn certificates(text: &[u8], source: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => bail!("{source} holds no certificate in PEM form (BEGIN CERTIFICATE)"),
    }
}

/// The parser's own error is left out, since it may quote the key.
pub fn private_key(text: &[u8], source: &str) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(text).ok();
    key.with_context(|| format!("{source} holds no unencrypted private key in PEM form"))
}
