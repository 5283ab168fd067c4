//! Listening on TCP. TLS and plaintext share a port, and a connection's first byte tells which it is.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::{CommonState, ServerConfig, ServerConnection};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::connections::{Connections, PeerKey, Permit};
use crate::{Credentials, Duplex, Identity, LocalUser, Stream, local};

/// The type of the record with which every TLS client begins.
const HANDSHAKE: u8 = 22;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its address.
    pub ip: IpAddr,
    /// What it speaks.
    pub channel: Channel,
    /// Where it is.
    pub origin: Origin,
    _permit: Option<Arc<Permit>>,
}

/// Where a connection comes from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// Over a network.
    Remote,
    /// From this user of this host.
    Local(Arc<LocalUser>),
    /// From this host, and either in TLS or from somebody whom the kernel has not named.
    Unknown,
}

/// How far a connection can be trusted.
#[derive(Clone, Debug)]
pub enum Channel {
    /// Plaintext, where that is allowed.
    Plain,
    /// Plaintext, where it is not. Such a caller is only told why.
    Rejected,
    /// TLS, with the client's certificate if it has shown one.
    Secure(Option<Identity>),
}

/// Where a daemon listens.
pub struct Port {
    listener: TcpListener,
    allow_plaintext: bool,
    connections: Arc<Connections>,
}

/// An accepted connection, before any TLS handshake.
pub struct Accepted {
    /// Nothing has been read from it.
    pub stream: TcpStream,
    handshaker: Handshaker,
}

struct Handshaker {
    ip: IpAddr,
    is_local: bool,
    uid: Option<u32>,
    permit: Option<Arc<Permit>>,
    credentials: Option<Arc<Credentials>>,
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
        Ok(Self { allow_plaintext, ..Self::from_listener(listener) })
    }

    /// Takes a listener that is bound already. With TLS, it allows no plaintext.
    pub fn from_listener(listener: TcpListener) -> Self {
        Self { listener, allow_plaintext: false, connections: Connections::new() }
    }

    /// Where it is.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Waits for the next connection, and retries while descriptors are lacking.
    pub async fn accept(&self) -> Accepted {
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) => {
                    if let Some(handshaker) = self.admit(&stream, peer) {
                        stream.set_nodelay(true).ok();
                        return Accepted { stream, handshaker };
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// None, if that peer has too many connections. Root and the daemon's own user have no cap.
    fn admit(&self, stream: &TcpStream, peer: SocketAddr) -> Option<Handshaker> {
        let (ip, own) = (peer.ip().to_canonical(), stream.local_addr().ok()?);
        // Another socket can take the address of one that has been reset.
        let uid = local::peer_uid(peer, own).filter(|_| stream.peer_addr().is_ok());
        // A local caller can choose any of the host's addresses as its own.
        let is_local = uid.is_some() || ip.is_loopback() || own.ip().to_canonical().is_loopback();
        let permit = match uid {
            Some(uid) if local::is_privileged(uid) => None,
            Some(uid) => Some(self.connections.admit(PeerKey::Uid(uid))?),
            None if is_local => Some(self.connections.admit(PeerKey::Unidentified)?),
            None => Some(self.connections.admit(PeerKey::Ip(ip))?),
        };
        let (credentials, allow_plaintext) = (Credentials::current(), self.allow_plaintext);
        Some(Handshaker { ip, is_local, uid, permit, credentials, allow_plaintext })
    }
}

impl Accepted {
    /// Does the TLS handshake, if the peer speaks TLS.
    pub async fn open(self) -> io::Result<(Duplex, Peer)> {
        let Self { stream, handshaker } = self;
        let open = async move {
            let mut first = [0];
            if let Some(tls) = handshaker.tls()
                && stream.peek(&mut first).await.map(|_| first == [HANDSHAKE])?
            {
                let stream = TlsAcceptor::from(tls).accept(stream).await?;
                let peer = handshaker.secure(stream.get_ref().1)?;
                return Ok((Either::Right(Box::new(stream.into())), peer));
            }
            let peer = match handshaker.uid {
                Some(uid) if !local::is_privileged(uid) => {
                    spawn_blocking(move || handshaker.plain()).await?
                }
                _ => handshaker.plain(),
            };
            Ok((Either::Left(stream), peer))
        };
        timeout(HANDSHAKE_TIMEOUT, open).await?
    }

    /// Returns [`Self::open`] for a thread that may block.
    pub fn into_blocking(self) -> io::Result<impl FnOnce() -> io::Result<(Stream, Peer)>> {
        let (socket, handshaker) = (self.stream.into_std()?, self.handshaker);
        Ok(move || {
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
            let mut first = [0];
            if let Some(tls) = handshaker.tls()
                && socket.peek(&mut first).map(|_| first == [HANDSHAKE])?
            {
                let mut session = ServerConnection::new(tls).map_err(io::Error::other)?;
                session.complete_io(&mut &socket)?;
                let peer = handshaker.secure(&session)?;
                return Ok((Stream::new(socket, Some(session.into())), peer));
            }
            Ok((Stream::new(socket, None), handshaker.plain()))
        })
    }
}

impl Handshaker {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.credentials.as_ref()?.server.clone()
    }

    /// May block, unless the peer is remote or privileged.
    fn plain(&self) -> Peer {
        let is_allowed = self.tls().is_none() || self.allow_plaintext;
        let user = |uid| LocalUser::privileged(uid).unwrap_or_else(|| LocalUser::look_up(uid));
        self.peer(if is_allowed { Channel::Plain } else { Channel::Rejected }, self.uid.map(user))
    }

    fn peer(&self, channel: Channel, user: Option<LocalUser>) -> Peer {
        let otherwise = if self.is_local { Origin::Unknown } else { Origin::Remote };
        let origin = user.map_or(otherwise, |user| Origin::Local(user.into()));
        Peer { ip: self.ip, channel, origin, _permit: self.permit.clone() }
    }

    fn secure(&self, session: &CommonState) -> io::Result<Peer> {
        let roots = self.credentials.as_ref().map_or(&[][..], |own| &own.roots);
        let identity = session.peer_certificates().map(|chain| Identity::of_chain(chain, roots));
        let identity = identity.transpose().map_err(io::Error::other)?;
        // The daemons and the tenants of a host share its address, and must not share a cap.
        let _permit = match (&self.permit, &identity) {
            (Some(permit), Some(identity)) => {
                let holder = PeerKey::Certificate(identity.name.clone(), self.ip);
                Some(permit.for_other(holder).ok_or(io::ErrorKind::QuotaExceeded)?)
            }
            (permit, _) => permit.clone(),
        };
        Ok(Peer { _permit, ..self.peer(Channel::Secure(identity), None) })
    }
}
