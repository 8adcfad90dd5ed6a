//! The versions, cipher suites and curves that a web configuration allows, by Go's names for them.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, SupportedKxGroup, ring::kx_group};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};
use strum::{IntoStaticStr, VariantArray};

use super::tls::TlsKeys;
use super::web_config::Reading;
use crate::suggest::one_of;
use crate::tls;
use crate::yaml::{Problem, Value};

/// The suites that Go knows and that change nothing here. Those of TLS 1.3 are always on, there
/// too, and rustls has none with CBC or without forward secrecy.
const OTHER_SUITES: [&str; 11] = [
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
];

#[derive(Clone, Copy, PartialEq, PartialOrd, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Version {
    Tls10,
    Tls11,
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
enum Curve {
    #[strum(serialize = "CurveP256")]
    P256,
    #[strum(serialize = "CurveP384")]
    P384,
    #[strum(serialize = "CurveP521")]
    P521,
    X25519,
}

type Versions = Vec<&'static SupportedProtocolVersion>;

pub fn read(keys: &TlsKeys, reading: &Reading) -> Result<(Arc<CryptoProvider>, Versions), Problem> {
    let mut provider = Arc::unwrap_or_clone(tls::provider());
    let mut versions = versions(keys, reading)?;
    if let Some(list) = keys.curve_preferences.filled() {
        let curves = list.items().iter().filter_map(|it| variant(it).transpose());
        provider.kx_groups = curves.map(|it| it.map(group)).collect::<Result<_, _>>()?;
    }
    if let Some(list) = keys.cipher_suites.filled() {
        let suites = &mut provider.cipher_suites;
        let older = Vec::from_iter(suites.extract_if(.., |it| it.version() == &TLS12));
        let chosen = chosen_suites(list, &older)?;
        if chosen.is_empty() && versions.contains(&&TLS12) {
            let problem = list.problem(
                "fnpmu has none of these for TLS 1.2, which is therefore off: add one with ECDHE \
                 and GCM, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
            );
            versions.retain(|it| *it != &TLS12);
            match versions.is_empty() {
                true => return Err(problem),
                false => reading.warn(problem),
            }
        }
        suites.extend(chosen);
    }
    Ok((Arc::new(provider), versions))
}

fn versions(keys: &TlsKeys, reading: &Reading) -> Result<Versions, Problem> {
    const TOO_OLD: &str = "fnpmu speaks nothing older than TLS 1.2: say TLS12";
    let least = variant(&keys.min_version)?.unwrap_or(Version::Tls12);
    let most = variant(&keys.max_version)?.unwrap_or(Version::Tls13);
    if most < Version::Tls12 {
        return Err(keys.max_version.problem(TOO_OLD));
    } else if least > most {
        return Err(keys.min_version.problem("min_version is above max_version"));
    } else if least < Version::Tls12 {
        reading.warn(keys.min_version.problem(TOO_OLD));
    }
    let all = [(Version::Tls13, &TLS13), (Version::Tls12, &TLS12)].into_iter();
    let allowed = all.filter(|(it, _)| (least..=most).contains(it));
    Ok(allowed.map(|(_, version)| version).collect())
}

fn chosen_suites(
    list: &Value,
    offered: &[SupportedCipherSuite],
) -> Result<Vec<SupportedCipherSuite>, Problem> {
    let named = |it: &SupportedCipherSuite| Some((it.suite().as_str()?, Some(*it)));
    let others = OTHER_SUITES.map(|name| (name, None));
    let known = Vec::from_iter(offered.iter().filter_map(named).chain(others));
    let suite = |item: &Value| item.parse(|text| word_of(text, &known, |(name, _)| name));
    let suites = list.items().iter().map(suite);
    suites
        .filter_map(|it| it.map(|(_, suite)| suite).transpose())
        .collect()
}

fn group(curve: Curve) -> &'static dyn SupportedKxGroup {
    match curve {
        Curve::P256 => kx_group::SECP256R1,
        Curve::P384 => kx_group::SECP384R1,
        Curve::P521 => tls::SECP521R1,
        Curve::X25519 => kx_group::X25519,
    }
}

/// Parses a value that names a variant of `T`, unless it is absent or empty.
pub fn variant<T: Copy + VariantArray + Into<&'static str>>(
    value: &Value,
) -> Result<Option<T>, Problem> {
    let parse = |value: &Value| value.parse(|text| word_of(text, T::VARIANTS, T::into));
    value.filled().map(parse).transpose()
}

fn word_of<T: Copy>(text: &str, all: &[T], name: impl Fn(T) -> &'static str) -> Result<T, String> {
    match text.contains(char::is_whitespace) {
        // Lines that are indented too far continue this value, and may be those of a private key.
        true => Err("one word belongs here".into()),
        false => one_of(text, all, name),
    }
}
