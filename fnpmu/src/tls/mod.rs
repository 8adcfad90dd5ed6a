//! What both ends of a TLS connection need: the cryptography, certificates and keys.

pub mod pem;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far quicker to build than aws-lc"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
