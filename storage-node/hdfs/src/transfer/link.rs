//! A blocking connection for data transfer, whose bytes are charged to one workflow at a time.

use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::Duration;

use tenantry_meter::{Wire, Workflow};

use crate::Result;
use crate::wire::NodeAddress;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// Enough for headers and acks. Data is read past it, with no copy.
const BUFFER_BYTES: usize = 1024;

/// Connects to `HOST:PORT`. Each read and write then has `patience`.
pub fn connect(address: &str, patience: Duration) -> Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_WITHIN));
    }
    let stream = outcome?;
    prepare(&stream, patience)?;
    Ok(stream)
}

fn prepare(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))
}

/// The two directions can be used from two threads.
pub struct Link {
    /// The way in.
    pub input: BufReader<TcpStream>,
    /// The way out.
    pub output: TcpStream,
    wire: Wire,
}

impl Link {
    /// Takes a connection that has been accepted.
    pub fn accepted(stream: TcpStream, patience: Duration) -> Result<Self> {
        prepare(&stream, patience)?;
        Self::over(stream)
    }

    /// Connects to a data node, for the current workflow.
    pub fn to(node: &NodeAddress, patience: Duration) -> Result<Self> {
        let link = Self::over(connect(&node.at(node.transfer_port), patience)?)?;
        link.charge_to(Workflow::current());
        Ok(link)
    }

    fn over(stream: TcpStream) -> Result<Self> {
        let input = BufReader::with_capacity(BUFFER_BYTES, stream.try_clone()?);
        Ok(Self { input, wire: Wire::of(&stream)?, output: stream })
    }

    /// Says whose the bytes are from now on.
    pub fn charge_to(&self, workflow: Workflow) {
        self.wire.tag(workflow);
    }

    /// Ends both directions, and so wakes whoever waits on either.
    pub fn hang_up(stream: &TcpStream) {
        stream.shutdown(Shutdown::Both).ok();
    }
}
