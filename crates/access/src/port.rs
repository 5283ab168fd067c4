//! Listening on TCP. TLS and plaintext share a port, and a connection's first byte tells which it is.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::pki_types::CertificateDer;
use rustls::{CommonState, ServerConfig, ServerConnection};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsStream};
use tokio_util::either::Either;

use crate::{Credentials, Identity, Stream};

/// The type of the record with which every TLS client begins.
const HANDSHAKE: u8 = 22;
const SHAKE_HANDS_WITHIN: Duration = Duration::from_secs(20);

/// An async connection, with or without TLS.
pub type Duplex = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its address.
    pub ip: IpAddr,
    /// What it speaks.
    pub channel: Channel,
}

/// How far a connection can be trusted.
#[derive(Clone, Debug)]
pub enum Channel {
    /// Plaintext, where that is allowed.
    Plain,
    /// Plaintext, where it is not. Such a caller is only told why.
    Unwanted,
    /// TLS, with the client's certificate if it has shown one.
    Secure(Option<Identity>),
}

/// Where a daemon listens.
pub struct Port {
    listener: TcpListener,
    allow_plaintext: bool,
}

/// A connection that has yet to say what it speaks.
pub struct Arrival {
    /// Nothing has been read from it.
    pub stream: TcpStream,
    greeter: Greeter,
}

struct Greeter {
    ip: IpAddr,
    tls: Option<Arc<ServerConfig>>,
    roots: Vec<CertificateDer<'static>>,
    allow_plaintext: bool,
}

/// Refuses an address beyond loopback, unless there is TLS or plaintext is allowed.
pub fn check_exposure(address: SocketAddr, allow_plaintext: bool) -> anyhow::Result<()> {
    match Credentials::current() {
        Some(own) => {
            ensure!(own.server.is_some(), "the folder of --tls has no cert.pem to serve with")
        }
        None => ensure!(
            address.ip().is_loopback() || allow_plaintext,
            "{address} is beyond loopback, where tokens and data would travel unencrypted; \
             name certificates with --tls, or add --allow-plaintext if you trust that network"
        ),
    }
    Ok(())
}

impl Port {
    /// Listens at the `address` that came from `flag`, if it passes [`check_exposure`].
    pub async fn bind(
        address: SocketAddr,
        flag: &str,
        allow_plaintext: bool,
    ) -> anyhow::Result<Self> {
        check_exposure(address, allow_plaintext)?;
        let listener = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address}; choose another address with {flag}")
        })?;
        Ok(Self { listener, allow_plaintext })
    }

    /// Takes a listener that is bound already. With TLS, it allows no plaintext.
    pub fn from_listener(listener: TcpListener) -> Self {
        Self { listener, allow_plaintext: false }
    }

    /// Where it is.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Waits for the next connection, through any lack of descriptors.
    pub async fn accept(&self) -> Arrival {
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) => {
                    stream.set_nodelay(true).ok();
                    let (tls, roots) = Credentials::current()
                        .map(|own| (own.server.clone(), own.roots.clone()))
                        .unwrap_or_default();
                    let (ip, allow_plaintext) = (peer.ip().to_canonical(), self.allow_plaintext);
                    return Arrival {
                        stream,
                        greeter: Greeter { ip, tls, roots, allow_plaintext },
                    };
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Arrival {
    /// Shakes hands, if it speaks TLS.
    pub async fn open(self) -> io::Result<(Duplex, Peer)> {
        let Self { stream, greeter } = self;
        let open = async {
            let mut first = [0];
            if let Some(tls) = &greeter.tls
                && stream.peek(&mut first).await.map(|_| first == [HANDSHAKE])?
            {
                let stream = TlsAcceptor::from(tls.clone()).accept(stream).await?;
                let peer = greeter.secure(stream.get_ref().1)?;
                return Ok((Either::Right(Box::new(stream.into())), peer));
            }
            Ok((Either::Left(stream), greeter.plain()))
        };
        timeout(SHAKE_HANDS_WITHIN, open).await?
    }

    /// Returns [`Self::open`] for a thread that may block.
    pub fn into_blocking(self) -> io::Result<impl FnOnce() -> io::Result<(Stream, Peer)>> {
        let (socket, greeter) = (self.stream.into_std()?, self.greeter);
        Ok(move || {
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(SHAKE_HANDS_WITHIN))?;
            let mut first = [0];
            if let Some(tls) = &greeter.tls
                && socket.peek(&mut first).map(|_| first == [HANDSHAKE])?
            {
                let mut session = ServerConnection::new(tls.clone()).map_err(io::Error::other)?;
                session.complete_io(&mut &socket)?;
                let peer = greeter.secure(&session)?;
                return Ok((Stream::new(socket, Some(session.into())), peer));
            }
            Ok((Stream::new(socket, None), greeter.plain()))
        })
    }
}

impl Greeter {
    fn plain(&self) -> Peer {
        let is_allowed = self.tls.is_none() || self.allow_plaintext;
        Peer { ip: self.ip, channel: if is_allowed { Channel::Plain } else { Channel::Unwanted } }
    }

    fn secure(&self, session: &CommonState) -> io::Result<Peer> {
        let identity = session
            .peer_certificates()
            .map(|chain| Identity::of_chain(chain, &self.roots))
            .transpose();
        Ok(Peer { ip: self.ip, channel: Channel::Secure(identity.map_err(io::Error::other)?) })
    }
}
