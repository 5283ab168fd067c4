//! Who connects to a server, and how.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, connect, socket_with, sockopt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Connection;
use crate::{Namespace, in_guest};

/// What a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the protocol of the same name")]
pub enum Protocol {
    Postgresql,
    Mysql,
    Redis,
    Http,
}

impl Protocol {
    /// A request whose CPU time is in proportion to `units`, of about 1.5 ms each. nginx has files
    /// for 1, 2, 4 and 8 only.
    pub fn work(self, units: u64) -> String {
        let steps = |in_a_unit: u64| units * in_a_unit / if in_guest() { 10 } else { 1 };
        match self {
            Self::Postgresql => {
                format!("select count(*) from (select generate_series(1, {})) s", steps(50_000))
            }
            Self::Mysql => format!("do benchmark({}, md5('x'))", steps(4000)),
            // One script for all sizes, since its speed depends on where in memory it is.
            Self::Redis => {
                format!("eval 'for i = 1, ARGV[1] do end return 1' 0 {}", steps(400_000))
            }
            Self::Http => format!("/{units}.txt"),
        }
    }
}

/// One end of a connection that is yet to be made.
#[derive(Clone, Debug)]
pub struct Caller {
    /// What it speaks.
    pub protocol: Protocol,
    /// The server's port on loopback.
    pub port: u16,
    /// Its own address there.
    pub address: Ipv4Addr,
    /// A Unix socket to use in place of those.
    pub socket: Option<PathBuf>,
    /// Who it is to PostgreSQL.
    pub role: String,
    /// Where it works in PostgreSQL.
    pub database: String,
}

impl Caller {
    /// The administrator, at 127.0.0.1.
    pub fn of(protocol: Protocol, port: u16) -> Self {
        let (role, database) = ("postgres".into(), "postgres".into());
        Self { protocol, port, address: Ipv4Addr::LOCALHOST, socket: None, role, database }
    }

    /// The same at 127.0.0.`host`.
    pub fn at(&self, host: u8) -> Self {
        Self { address: Ipv4Addr::new(127, 0, 0, host), ..self.clone() }
    }

    /// Connects and logs in.
    #[track_caller]
    pub fn connect(&self, network: &Namespace) -> Connection {
        self.try_connect(network).unwrap_or_else(|error| panic!("{self:?}: {error:#}"))
    }

    /// Likewise, where the server may refuse.
    pub fn try_connect(&self, network: &Namespace) -> anyhow::Result<Connection> {
        Connection::open(network.run_inside(|| self.dial())?, self)
    }

    fn dial(&self) -> io::Result<OwnedFd> {
        if let Some(path) = &self.socket {
            return Ok(UnixStream::connect(path)?.into());
        }
        let socket =
            socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        bind(&socket, &SocketAddrV4::new(self.address, 0))?;
        connect(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, self.port))?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        Ok(socket)
    }
}

/// Lets this process, and the servers that it starts from now on, open all the files that they may.
pub fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("a soft limit");
}
