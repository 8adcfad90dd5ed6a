//! Decides whether the other end's certificate is trusted.
//!
//! rustls refuses a certificate that calls itself an authority, as that of a plain
//! `openssl req -x509` does. Go and OpenSSL accept one that is itself among the authorities, and so
//! does fnpmu. All other certificates, and every handshake's signature, are left to rustls.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};

use super::certificate::{Certificate, Flaw};
use super::provider;

#[derive(Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
}

impl Authorities {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let roots = Arc::new(roots);
        Self {
            certificates,
            roots,
        }
    }

    /// Those of the system's trust store, or of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn of_system() -> Self {
        Self::new(rustls_native_certs::load_native_certs().certs)
    }

    fn include(&self, certificate: &CertificateDer) -> bool {
        self.certificates.iter().any(|it| it == certificate)
    }
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

fn refusal(flaw: Flaw) -> Error {
    CertificateError::Other(OtherError(Arc::new(flaw))).into()
}

/// The methods that the two verifiers' traits have in common.
macro_rules! verify_signatures {
    () => {
        verify_signatures!(verify_tls12_signature, verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
    ($($name:ident),*) => {$(
        fn $name(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            $name(message, certificate, signature, &algorithms())
        }
    )*};
}

impl ServerCertVerifier for Authorities {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Flaw::of(der).map(refusal).map_or(Ok(()), Err)?;
        let parsed = ParsedCertificate::try_from(der)?;
        if self.include(der) {
            let certificate = Certificate::parse(der)?;
            certificate.check(now, |uses| uses.server_auth)?;
            // As in curl, the common name counts where there is no other.
            let is_it = |common: &str| common.eq_ignore_ascii_case(&name.to_str());
            if certificate.alternative_names().is_empty()
                && certificate.common_name().is_some_and(is_it)
            {
                return Ok(ServerCertVerified::assertion());
            }
        } else {
            let (roots, all) = (&self.roots, algorithms().all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

/// What a server asks of a client's certificate.
#[derive(Debug)]
pub struct ClientCheck {
    is_required: bool,
    /// `None` takes any certificate.
    authorities: Option<Authorities>,
    signed: Option<Arc<dyn ClientCertVerifier>>,
    /// The certificate must have one of these alternative names.
    allowed_names: Option<Vec<String>>,
    /// A client learns only that it is refused, so the log tells of each flaw, once.
    logged: Mutex<BTreeSet<Flaw>>,
}

impl ClientCheck {
    pub fn new(
        is_required: bool,
        authorities: Option<Authorities>,
        allowed_names: Option<Vec<String>>,
    ) -> Self {
        let verifier = |it: &Authorities| {
            let builder = WebPkiClientVerifier::builder_with_provider(it.roots.clone(), provider());
            // This fails if there is no authority, and then no certificate is signed by one.
            builder.build().ok()
        };
        Self {
            signed: authorities.as_ref().and_then(verifier),
            logged: Mutex::default(),
            is_required,
            authorities,
            allowed_names,
        }
    }
}

impl ClientCertVerifier for ClientCheck {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        let signed = self.signed.as_ref();
        signed.map_or(&[], |verifier| verifier.root_hint_subjects())
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(flaw) = Flaw::of(der) {
            let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
            if logged.insert(flaw) {
                tracing::warn!("a client is refused, since its certificate {flaw}");
            }
            return Err(refusal(flaw));
        }
        let certificate = Certificate::parse(der)?;
        match (&self.authorities, &self.signed) {
            (None, _) => {}
            (Some(it), _) if it.include(der) => certificate.check(now, |uses| uses.client_auth)?,
            (_, Some(signed)) => _ = signed.verify_client_cert(der, intermediates, now)?,
            (_, None) => return Err(CertificateError::UnknownIssuer.into()),
        }
        let names = certificate.alternative_names();
        match &self.allowed_names {
            Some(allowed) if !names.iter().any(|name| allowed.contains(name)) => {
                Err(CertificateError::NotValidForName.into())
            }
            _ => Ok(ClientCertVerified::assertion()),
        }
    }

    verify_signatures!();
}
