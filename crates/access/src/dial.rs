//! Connecting to a daemon, in TLS if this process has credentials. It never falls back to plaintext.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig, ClientConnection};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, TlsStream};
use tokio_util::either::Either;

use crate::certificate::JOB_HOST;
use crate::{Credentials, Identity};

/// An async connection, with or without TLS.
pub type Duplex = Either<TcpStream, Box<TlsStream<TcpStream>>>;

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
