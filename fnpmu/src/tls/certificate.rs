//! What a certificate says, and why rustls cannot take some that Go and OpenSSL do.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_SIG_ED25519};
use x509_parser::prelude::{ExtendedKeyUsage, FromDer, GeneralName, X509Certificate, X509Version};
use x509_parser::public_key::PublicKey;

/// The command that makes a certificate which is good for a server and for a client.
pub const MAKE_ONE: &str = "openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=HOST \
    -addext subjectAltName=DNS:HOST -keyout new.key -out new.crt";

/// Each message completes a sentence that begins with the certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Flaw {
    #[error(
        "is of X.509 version 1, and fnpmu needs version 3. Sign its request again, with an \
         extension: echo subjectAltName=DNS:HOST | openssl x509 -req -in REQUEST -CA ca.crt \
         -CAkey ca.key -days 365 -extfile /dev/stdin -out new.crt. Or make a self-signed one: \
         {MAKE_ONE}"
    )]
    Version,
    #[error(
        "has a kind of key that fnpmu cannot use, such as P-521 or RSA under 2,048 bits. It takes \
         RSA, P-256, P-384 and Ed25519. This makes a good one: {MAKE_ONE}"
    )]
    Key,
    #[error(
        "is malformed, or has an unknown critical extension. This makes a good one: {MAKE_ONE}"
    )]
    Malformed,
}

impl Flaw {
    pub fn of(der: &CertificateDer) -> Option<Self> {
        let Ok((_, certificate)) = X509Certificate::from_der(der) else {
            return Some(Self::Malformed);
        };
        let key = certificate.public_key();
        let curve = key.algorithm.parameters().and_then(|it| it.as_oid().ok());
        let has_usable_key = match key.parsed() {
            Ok(PublicKey::RSA(rsa)) => rsa.key_size() >= 2048,
            Ok(PublicKey::EC(_)) => {
                curve.is_some_and(|it| [OID_EC_P256, OID_NIST_EC_P384].contains(&it))
            }
            _ => key.algorithm.algorithm == OID_SIG_ED25519,
        };
        if !has_usable_key {
            Some(Self::Key)
        } else if certificate.version() != X509Version::V3 {
            Some(Self::Version)
        } else {
            ParsedCertificate::try_from(der)
                .err()
                .map(|_| Self::Malformed)
        }
    }
}

pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a CertificateDer) -> Result<Self, CertificateError> {
        let parsed = X509Certificate::from_der(der).map(|(_, certificate)| Self(certificate));
        parsed.or(Err(CertificateError::BadEncoding))
    }

    /// Checks its dates, and that it is for the use that `is_for` picks, if it names any.
    pub fn check(
        &self,
        now: UnixTime,
        is_for: fn(&ExtendedKeyUsage) -> bool,
    ) -> Result<(), CertificateError> {
        let (now, validity) = (now.as_secs() as i64, self.0.validity());
        let uses = self.0.extended_key_usage();
        let uses = uses.or(Err(CertificateError::BadEncoding))?;
        if now < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet)
        } else if now > validity.not_after.timestamp() {
            Err(CertificateError::Expired)
        } else if uses.is_some_and(|it| !it.value.any && !is_for(it.value)) {
            Err(CertificateError::InvalidPurpose)
        } else {
            Ok(())
        }
    }

    /// Its host names, addresses, e-mail addresses and URIs.
    pub fn alternative_names(&self) -> Vec<String> {
        let text = |name: &GeneralName| match *name {
            GeneralName::DNSName(it) | GeneralName::RFC822Name(it) | GeneralName::URI(it) => {
                Some(it.to_owned())
            }
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                let address = v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
                Some(address.ok()?.to_string())
            }
            _ => None,
        };
        let extension = self.0.subject_alternative_name().ok().flatten();
        let names = extension.iter().flat_map(|it| &it.value.general_names);
        names.filter_map(text).collect()
    }

    pub fn common_name(&self) -> Option<&str> {
        self.0.subject().iter_common_name().last()?.as_str().ok()
    }
}
