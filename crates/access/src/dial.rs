//! Connecting to a daemon, in TLS if this process has credentials. It never falls back to plaintext.

use std::io::{self, Read, Write};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig, ClientConnection, StreamOwned};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use ureq::config::ConfigBuilder;
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, TcpConnector, Transport,
    TransportAdapter,
};

use crate::certificate::JOB_HOST;
use crate::{Credentials, Duplex, Identity};

/// What has to answer.
#[derive(Clone, Copy, Debug)]
pub enum Server {
    /// A daemon, with a certificate for the host that was called.
    Daemon,
    /// A job's master, with a certificate from its node.
    Job,
}

/// An async connection to `HOST:PORT`.
pub async fn dial(address: &str, server: Server) -> io::Result<Duplex> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some((config, name)) = tls_for(address, server)? else {
        return Ok(Either::Left(stream));
    };
    let stream = TlsConnector::from(config).connect(name, stream).await.map_err(explain)?;
    check_server(stream.get_ref().1)?;
    Ok(Either::Right(Box::new(stream.into())))
}

/// A blocking HTTP client that uses no proxy, follows no redirect, and takes any status for an answer.
pub fn http_agent(config: ConfigBuilder<AgentScope>, server: Server) -> ureq::Agent {
    let config = config.proxy(None).max_redirects(0).http_status_as_error(false).build();
    let connector = ().chain(TcpConnector::default()).chain(server);
    ureq::Agent::with_parts(config, connector, DefaultResolver::default())
}

pub(crate) fn tls_for(
    address: &str,
    server: Server,
) -> io::Result<Option<(Arc<ClientConfig>, ServerName<'static>)>> {
    let Some(own) = Credentials::current() else { return Ok(None) };
    let host = match server {
        Server::Daemon => address.rsplit_once(':').map_or(address, |(host, _)| host),
        Server::Job => JOB_HOST,
    };
    let name = ServerName::try_from(host.trim_matches(['[', ']'])).map_err(io::Error::other)?;
    Ok(Some((own.client.clone(), name.to_owned())))
}

/// Refuses one that has been revoked, after the handshake and before anything is sent to it.
pub(crate) fn check_server(session: &ClientConnection) -> io::Result<()> {
    let Some(own) = Credentials::current() else { return Ok(()) };
    let server = Identity::of_chain(session.peer_certificates().unwrap_or_default(), &own.roots);
    server.map_err(io::Error::other)?.check().map_err(io::Error::other)
}

/// Says what to do about the usual failures of a handshake.
pub(crate) fn explain(error: io::Error) -> io::Error {
    use AlertDescription::{DecryptError, UnknownCA};
    use rustls::CertificateError::{BadSignature, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    io::Error::other(match error.get_ref().and_then(|why| why.downcast_ref()) {
        Some(InvalidMessage(_)) => "it does not speak TLS; start it with --tls, or call it without",
        Some(InvalidCertificate(UnknownIssuer | BadSignature)) => {
            "its certificate is from another authority than ca.pem"
        }
        Some(AlertReceived(UnknownCA | DecryptError)) => {
            "it does not know our certificate's authority"
        }
        _ => return error,
    })
}

/// ureq's own TLS could neither follow a reload nor check a job's name.
impl<Tcp: Transport> Connector<Tcp> for Server {
    type Out = Box<dyn Transport>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        tcp: Option<Tcp>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let address = details.uri.authority().map_or("", |authority| authority.as_str());
        let (Some(tcp), tls) = (tcp, tls_for(address, *self)?) else { return Ok(None) };
        let Some((config, name)) = tls else { return Ok(Some(tcp.boxed())) };
        let mut session = ClientConnection::new(config, name).map_err(io::Error::other)?;
        let mut socket = TransportAdapter::new(tcp.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        session.complete_io(&mut socket).map_err(explain)?;
        check_server(&session)?;
        let buffers = LazyBuffers::new(
            details.config.input_buffer_size(),
            details.config.output_buffer_size(),
        );
        Ok(Some(Box::new(TlsTransport { stream: StreamOwned::new(session, socket), buffers })))
    }
}

struct TlsTransport {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for TlsTransport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("TLS")
    }
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, bytes: usize, within: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(within);
        self.stream.write_all(&self.buffers.output()[..bytes])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, within: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(within);
        let bytes = self.stream.read(self.buffers.input_append_buf()).map_err(explain)?;
        self.buffers.input_appended(bytes);
        Ok(bytes > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
