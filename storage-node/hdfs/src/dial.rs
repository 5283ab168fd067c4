//! Blocking connections with timeouts, for both RPC and data transfer.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use tenantry_access::Stream;

use crate::Result;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// Connects to `HOST:PORT`. That, and then each read and write, has `timeout`, up to eight seconds.
pub fn connect(address: &str, timeout: Duration) -> Result<Stream> {
    let timeout = CONNECT_TIMEOUT.min(timeout);
    let mut outcome = Err(io::Error::other("the host has no address"));
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = outcome?;
    prepare(&stream, timeout)?;
    Ok(Stream::to_daemon(stream, address)?)
}

pub fn prepare(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))
}
