//! The sending end of a chain of data nodes.

use std::time::Duration;

use super::{Link, Operation, read_message, write_packet};
use crate::wire::{Ack, Node, OpResponse, Status, WriteBlock};
use crate::{Exception, Kind};

/// Each node waits a little longer than the one after it, so that the right one is blamed.
const TIMEOUT: Duration = Duration::from_secs(55);
const TIMEOUT_PER_NODE: Duration = Duration::from_secs(5);
/// The most packets that are sent and not yet acknowledged.
const WINDOW: i64 = 32;

/// Which node of a pipeline has failed, and how.
#[derive(Debug)]
pub struct NodeError {
    /// Its place in the pipeline.
    pub node: usize,
    /// What happened.
    pub why: Exception,
}

impl From<Exception> for NodeError {
    /// Where no node says otherwise, it is the first.
    fn from(why: Exception) -> Self {
        Self { node: 0, why }
    }
}

/// Sends `request` to the first of the nodes that it lists, which passes it down to the rest.
pub fn open_pipeline(mut request: WriteBlock) -> Result<Link, NodeError> {
    let nodes = std::mem::take(&mut request.downstream);
    let (first, rest) = nodes.split_first().ok_or_else(|| Kind::Io.because("no node is left"))?;
    request.downstream = rest.into();
    let mut link = Link::to(&first.address, TIMEOUT + TIMEOUT_PER_NODE * nodes.len() as u32)?;
    Operation::Write(request).write(&mut link.output)?;
    let answer: OpResponse = read_message(&mut link.input)?;
    let is_named = |node: &Node| node.address.name() == answer.bad_node();
    let node = nodes.iter().position(is_named).unwrap_or(0);
    answer.accepted().map_err(|why| NodeError { node, why })?;
    Ok(link)
}

/// A pipeline that is open for packets.
pub struct Pipeline {
    link: Link,
    sent: i64,
    acknowledged: i64,
}

impl Pipeline {
    /// As [`open_pipeline`].
    pub fn open(request: WriteBlock) -> Result<Self, NodeError> {
        Ok(Self { link: open_pipeline(request)?, sent: 0, acknowledged: 0 })
    }

    /// How many of the latest packets have not been acknowledged.
    pub fn in_flight(&self) -> usize {
        (self.sent - self.acknowledged) as usize
    }

    /// Sends a packet, as soon as there is room for it.
    pub fn send(&mut self, offset: u64, sums: &[u8], data: &[u8]) -> Result<(), NodeError> {
        self.await_acks(WINDOW - 1)?;
        if let Err(why) = write_packet(&mut self.link.output, self.sent, offset, sums, data) {
            // An ack that is on its way may say which node is at fault.
            return Err(self.drain().err().unwrap_or(why.into()));
        }
        self.sent += 1;
        Ok(())
    }

    /// Waits until every node has every packet.
    pub fn drain(&mut self) -> Result<(), NodeError> {
        self.await_acks(0)
    }

    /// Ends the block at `length`, and waits until every node has it on its disk.
    pub fn finish(&mut self, length: u64) -> Result<(), NodeError> {
        self.send(length, &[], &[])?;
        self.drain()
    }

    fn await_acks(&mut self, most_in_flight: i64) -> Result<(), NodeError> {
        while self.sent - self.acknowledged > most_in_flight {
            let ack: Ack = read_message(&mut self.link.input)?;
            if let Some(node) = ack.statuses.iter().position(|it| *it != Status::Success as i32) {
                return Err(NodeError {
                    node,
                    why: Kind::Io.because("it could not store a packet"),
                });
            }
            if ack.number != self.acknowledged {
                return Err(Kind::Malformed.because("an ack is out of order").into());
            }
            self.acknowledged += 1;
        }
        Ok(())
    }
}
