//! Connecting to a daemon, over TCP or a Unix socket.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tenantry_access::{Duplex, Server, dial};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Request, Status};

use crate::error::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Duration = Duration::from_secs(2);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a daemon listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `HOST:PORT`, behind `http://`, nothing, or `https://` to insist on TLS. A process with
    /// credentials always speaks that.
    Http(String),
    /// `unix:PATH`
    Unix(PathBuf),
}

/// Why some text is not an address.
#[derive(Debug, thiserror::Error)]
#[error("write the address like http://127.0.0.1:7420 or unix:/var/lib/tenantry/controller.sock")]
pub struct AddressError;

/// What the generated clients talk through.
pub type Connection = InterceptedService<Channel, Bearer>;

/// Adds an `Authorization` to each call.
#[derive(Clone)]
pub struct Bearer(Option<String>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(authorization) = &self.0 {
            let mut header = AsciiMetadataValue::try_from(authorization)
                .map_err(|_| Status::unauthenticated("a token is one line of ASCII text"))?;
            header.set_sensitive(true);
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}

impl Address {
    /// Connects. A peer that goes silent is noticed within seconds, even on an idle stream.
    pub async fn connect(&self, token: Option<String>) -> io::Result<Connection> {
        self.open(Server::Daemon, token.map(bearer)).await
    }

    pub(crate) async fn open(
        &self,
        server: Server,
        authorization: Option<String>,
    ) -> io::Result<Connection> {
        // tonic would put its own TLS on top of ours if it saw `https`.
        let endpoint = Endpoint::from(self.origin()?)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT);
        let channel = match self.clone() {
            Self::Unix(path) => {
                let dial = tower::service_fn(move |_| dial_unix(path.clone()));
                endpoint.connect_with_connector(dial).await
            }
            address => {
                let dial = tower::service_fn(move |_| address.clone().dial_tcp(server));
                endpoint.connect_with_connector(dial).await
            }
        };
        let channel = channel.map_err(|why| io::Error::other(root_cause(&why)))?;
        Ok(InterceptedService::new(channel, Bearer(authorization)))
    }

    /// The name by which the daemon is called.
    pub(crate) fn authority(&self) -> &str {
        match self {
            Self::Http(url) => url.split_once("://").map_or(url, |(_, authority)| authority),
            Self::Unix(_) => "localhost",
        }
    }

    fn origin(&self) -> io::Result<Uri> {
        format!("http://{}", self.authority()).parse().map_err(io::Error::other)
    }

    pub(crate) async fn dial_tcp(self, server: Server) -> io::Result<TokioIo<Duplex>> {
        let is_secure = matches!(&self, Self::Http(url) if url.starts_with("https://"));
        if is_secure && tenantry_access::scheme() != "https" {
            return Err(io::Error::other("https takes the certificates of --tls"));
        }
        let uri = self.origin()?;
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let address = format!("{}:{port}", uri.host().unwrap_or_default());
        timeout(CONNECT_TIMEOUT, dial(&address, server)).await?.map(TokioIo::new)
    }
}

pub(crate) fn bearer(token: String) -> String {
    format!("Bearer {token}")
}

/// Goes through a descriptor of the folder, since a socket's address holds only 107 bytes.
async fn dial_unix(path: PathBuf) -> io::Result<TokioIo<UnixStream>> {
    let path = std::path::absolute(path)?;
    let folder = File::open(path.parent().unwrap_or(&path))?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
    let stream = UnixStream::connect(short.join(path.file_name().unwrap_or_default())).await?;
    Ok(TokioIo::new(stream))
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.into()));
        }
        let uri: Uri = text.trim().parse().map_err(|_| AddressError)?;
        let bare = matches!(uri.scheme_str(), Some("http" | "https")) && uri.path() == "/";
        bare.then(|| Self::Http(uri.to_string().trim_end_matches('/').into())).ok_or(AddressError)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Http(url) => f.write_str(url),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
