//! HTTPS clients. ureq's own TLS has no way to decide on a certificate as [`Authorities`] does.

use std::fmt;
use std::io::{Read, Write};
use std::sync::{Arc, OnceLock};

use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::Error;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, LazyBuffers, NextTimeout,
    TcpConnector, Transport, TransportAdapter,
};

use super::{Authorities, provider};

#[derive(Debug, Default)]
pub struct ClientTls {
    /// If this is empty, the system's are read at the first HTTPS request.
    pub authorities: OnceLock<Arc<Authorities>>,
    pub identity: Option<Arc<CertifiedKey>>,
}

pub fn agent(config: ureq::config::Config, tls: ClientTls) -> ureq::Agent {
    let tcp = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default());
    ureq::Agent::with_parts(config, tcp.chain(tls), DefaultResolver::default())
}

impl ClientTls {
    fn begin(&self, host: &str) -> Result<ClientConnection, rustls::Error> {
        let authorities = (self.authorities).get_or_init(|| Arc::new(Authorities::of_system()));
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(authorities.clone());
        let config = match self.identity.clone().map(SingleCertAndKey::from) {
            Some(identity) => config.with_client_cert_resolver(Arc::new(identity)),
            None => config.with_no_client_auth(),
        };
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.or(Err(rustls::Error::UnsupportedNameType))?;
        ClientConnection::new(Arc::new(config), name)
    }
}

impl<Plain: Transport> Connector<Plain> for ClientTls {
    type Out = Box<dyn Transport>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        plain: Option<Plain>,
    ) -> Result<Option<Self::Out>, Error> {
        let plain = plain.ok_or(Error::ConnectionFailed)?.boxed();
        if !details.needs_tls() {
            return Ok(Some(plain));
        }
        let connection = self.begin(details.uri.host().unwrap_or_default());
        let socket = TransportAdapter::new(plain, details.current_time.clone());
        let sizes = details.config;
        // The handshake is made as part of sending the first request.
        Ok(Some(Box::new(Encrypted {
            stream: StreamOwned::new(connection.map_err(std::io::Error::other)?, socket),
            buffers: LazyBuffers::new(sizes.input_buffer_size(), sizes.output_buffer_size()),
        })))
    }
}

struct Encrypted {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl Transport for Encrypted {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, length: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        Ok(self.stream.write_all(&self.buffers.output()[..length])?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let length = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(length);
        Ok(length > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

impl fmt::Debug for Encrypted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Encrypted")
    }
}
