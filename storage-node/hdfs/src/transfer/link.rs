//! A blocking connection for data transfer, whose bytes are charged to one workflow at a time.

use std::io::BufReader;
use std::net::Shutdown;
use std::time::Duration;

use tenantry_access::Stream;
use tenantry_meter::{Wire, Workflow};

use crate::Result;
use crate::dial::{connect, prepare};
use crate::liveness::probe_on_stall;
use crate::wire::NodeAddress;

/// Enough for headers and acks. Data is read past it, with no copy.
const BUFFER_BYTES: usize = 1024;

/// The two directions can be used from two threads.
pub struct Link {
    /// The reading half.
    pub input: BufReader<Stream>,
    /// The writing half.
    pub output: Stream,
    wire: Wire,
}

impl Link {
    /// Takes a connection that has been accepted.
    pub fn accepted(stream: Stream, timeout: Duration) -> Result<Self> {
        prepare(stream.socket(), timeout)?;
        Self::over(stream)
    }

    /// Connects for the current workflow. I/O waits up to `timeout`, while the node answers probes.
    pub fn to(node: &NodeAddress, timeout: Duration) -> Result<Self> {
        let address = node.at(node.transfer_port);
        let link = Self::over(connect(&address, timeout)?)?;
        probe_on_stall(&link.output, address, timeout)?;
        link.charge_to(Workflow::current());
        Ok(link)
    }

    fn over(stream: Stream) -> Result<Self> {
        let input = BufReader::with_capacity(BUFFER_BYTES, stream.clone());
        Ok(Self { input, wire: Wire::of(&stream)?, output: stream })
    }

    /// Says whose the bytes are from now on.
    pub fn charge_to(&self, workflow: Workflow) {
        self.wire.tag(workflow);
    }

    /// Gives each read from now on this long.
    pub fn set_read_timeout(&self, timeout: Duration) -> Result<()> {
        Ok(self.output.socket().set_read_timeout(Some(timeout))?)
    }

    /// Ends both directions, and so wakes whoever waits on either.
    pub fn shut_down(stream: &Stream) {
        stream.socket().shutdown(Shutdown::Both).ok();
    }
}
