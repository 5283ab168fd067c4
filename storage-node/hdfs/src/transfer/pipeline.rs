//! The sending end of a chain of data nodes.

use std::time::Duration;

use super::packet::KEEP_ALIVE;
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
    /// What a keep-alive has found, until the next call returns it.
    failure: Option<NodeError>,
}

impl Pipeline {
    /// As [`open_pipeline`].
    pub fn open(request: WriteBlock) -> Result<Self, NodeError> {
        Ok(Self { link: open_pipeline(request)?, sent: 0, acknowledged: 0, failure: None })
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

    /// Keeps the nodes from timing out while there is nothing to send. If one has failed, the next
    /// call says so.
    pub fn keep_alive(&mut self) {
        let outcome = self.drain().and_then(|()| {
            write_packet(&mut self.link.output, KEEP_ALIVE, 0, &[], &[])?;
            self.await_ack(KEEP_ALIVE)
        });
        self.failure = outcome.err();
    }

    fn await_acks(&mut self, most_in_flight: i64) -> Result<(), NodeError> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        while self.sent - self.acknowledged > most_in_flight {
            self.await_ack(self.acknowledged)?;
            self.acknowledged += 1;
        }
        Ok(())
    }

    fn await_ack(&mut self, number: i64) -> Result<(), NodeError> {
        let ack: Ack = read_message(&mut self.link.input)?;
        if let Some(node) = ack.statuses.iter().position(|it| *it != Status::Success as i32) {
            return Err(NodeError { node, why: Kind::Io.because("it could not store a packet") });
        }
        if ack.number != number {
            return Err(Kind::Malformed.because("an ack is out of order").into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::{Packet, mock, write_message};

    #[test]
    fn a_node_that_fails_during_a_pause_is_the_one_that_is_blamed_after_it() {
        let first = mock::data_node(|_, stream| {
            write_message(stream, &OpResponse::default()).unwrap();
            let mut packet = Packet::default();
            for second in [Status::Success, Status::Success, Status::Success, Status::Error] {
                packet.read(stream).unwrap();
                let statuses = vec![Status::Success as i32, second as i32];
                write_message(stream, &Ack { number: packet.header.number, statuses }).unwrap();
            }
        });
        let request = WriteBlock { downstream: vec![first], ..WriteBlock::default() };
        let mut pipeline = Pipeline::open(request).unwrap();
        pipeline.send(0, b"sums", b"data").unwrap();
        pipeline.keep_alive();
        pipeline.send(4, b"sums", b"data").unwrap();
        pipeline.drain().unwrap();

        pipeline.keep_alive();
        pipeline.keep_alive();
        assert_eq!(pipeline.send(8, b"sums", b"data").unwrap_err().node, 1);
    }
}
