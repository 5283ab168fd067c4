//! Reading a file, from whichever replicas answer.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::liveness::PROBE_AFTER;
use crate::rpc::Connection;
use crate::transfer::{Link, Operation, Packet, read_message};
use crate::wire::{LocatedBlock, Locations, Node, OnBlock, OpResponse, ReadBlock};
use crate::{Kind, Result, Scheme, calls, ensure};

pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
const CLIENT: &str = "tenantry";

/// The bytes of a file as it was when it was opened. They have passed their checksums.
pub struct Reader {
    /// With the path, for when the tokens have expired.
    name_node: (Connection, String),
    blocks: Vec<LocatedBlock>,
    /// What is left to be fetched, in the file.
    wanted: Range<u64>,
    source: Option<(Link, Scheme)>,
    packet: Packet,
    /// What is left to be handed out, in the packet's data.
    unread: Range<usize>,
}

impl Reader {
    /// Opens a file. If it is being written, this has all that has been flushed.
    pub fn open(name_node: &mut Connection, path: &str) -> Result<Self> {
        let Locations { mut blocks, last, is_last_finished, .. } = name_node.locate(path)?;
        if let Some(mut last) = last.filter(|_| !is_last_finished) {
            last.block.length = Some(visible_length(&last)?);
            blocks.retain(|earlier| earlier.block.id != last.block.id);
            blocks.push(last);
        }
        let length = blocks.last().map_or(0, |last| last.block.end(last.offset));
        Ok(Self {
            name_node: (name_node.sibling(), path.into()),
            blocks,
            wanted: 0..length,
            source: None,
            packet: Packet::default(),
            unread: 0..0,
        })
    }

    /// Narrows it to at most `length` bytes from `offset` in the file.
    pub fn part(mut self, offset: u64, length: u64) -> Result<Self> {
        let end = self.wanted.end;
        ensure!(offset <= end, Kind::Io, "the offset {offset} is past the file's end, at {end}");
        self.wanted = offset..end.min(offset.saturating_add(length));
        Ok(self)
    }

    /// How many bytes are still to come.
    pub fn remaining(&self) -> u64 {
        self.wanted.end - self.wanted.start + self.unread.len() as u64
    }

    /// Gets the next packet. A node that fails is not asked for that block again.
    fn fetch(&mut self) -> Result<()> {
        let at = self.blocks.partition_point(|it| it.block.end(it.offset) <= self.wanted.start);
        let (mut failure, mut has_renewed) =
            (Kind::Io.because("no data node has a healthy replica"), false);
        while let Some(node) = self.blocks[at].nodes.first().cloned() {
            let Err(why) = self.fetch_from(&node, at) else { return Ok(()) };
            if why.kind == Kind::BadToken && !std::mem::replace(&mut has_renewed, true) {
                self.renew_tokens()?;
                continue;
            }
            failure = why.during(node.address.name());
            self.blocks[at].nodes.remove(0);
            // It may have stopped, and finding that out takes seconds.
            for later in &mut self.blocks[at + 1..] {
                later.nodes.sort_by_key(|other| other.address.id == node.address.id);
            }
        }
        Err(failure.during(format_args!("cannot read block {}", self.blocks[at].block.id)))
    }

    fn renew_tokens(&mut self) -> Result<()> {
        let (name_node, path) = &mut self.name_node;
        replace_tokens(&mut self.blocks, name_node.locate(path)?);
        Ok(())
    }

    fn fetch_from(&mut self, node: &Node, at: usize) -> Result<()> {
        let located = &self.blocks[at];
        let from = self.wanted.start - located.offset;
        let until = (self.wanted.end - located.offset).min(located.block.length());
        let (packet, began) = (&mut self.packet, Instant::now());
        let mut read_from =
            |mut source: (Link, Scheme)| packet.read(&mut source.0.input).map(|()| source);
        // A node hangs up on a reader that pauses for long. That shows at once, and is no failure.
        let (mut link, scheme) = match self.source.take().map(&mut read_from) {
            Some(Err(why)) if began.elapsed() > PROBE_AFTER => return Err(why),
            Some(Ok(source)) => source,
            _ => read_from(ask(node, located, from..until)?)?,
        };

        scheme.verify(packet.data(), packet.sums(), packet.offset())?;
        let has = packet.offset()..packet.offset() + packet.data().len() as u64;
        ensure!(has.contains(&from), Kind::Malformed, "it has sent another part of the block");
        self.unread = (from - has.start) as usize..(until.min(has.end) - has.start) as usize;
        self.wanted.start += self.unread.len() as u64;
        if has.end < until {
            self.source = Some((link, scheme));
        } else {
            // Closing on the unread last packet would reset the connection.
            Packet::default().read(&mut link.input).ok();
        }
        Ok(())
    }
}

fn replace_tokens(blocks: &mut [LocatedBlock], fresh: Locations) {
    // A block that is being written may be only in `last`.
    for (old, new) in blocks.iter_mut().zip(fresh.blocks.into_iter().chain(fresh.last)) {
        // If the path has come to name another file, its tokens fit none of these blocks.
        old.token = new.token;
    }
}

fn ask(node: &Node, located: &LocatedBlock, part: Range<u64>) -> Result<(Link, Scheme)> {
    let mut link = Link::to(&node.address, TIMEOUT)?;
    let request = ReadBlock {
        header: located.header(CLIENT),
        offset: part.start,
        length: part.end - part.start,
    };
    Operation::Read(request).write(&mut link.output)?;
    let info = read_message::<OpResponse>(&mut link.input)?.accepted()?.info.unwrap_or_default();
    Ok((link, info.checksums.try_into()?))
}

fn visible_length(located: &LocatedBlock) -> Result<u64> {
    let nowhere = || Kind::Io.because("no data node has the block that is being written");
    let mut outcome = located.nodes.first().map(|_| located.block.length()).ok_or_else(nowhere);
    for Node { address, .. } in &located.nodes {
        let mut node = Connection::new(&address.at(address.rpc_port), calls::DATA_NODE, CLIENT);
        match node.call(calls::VISIBLE_LENGTH, OnBlock { block: located.block.clone() }) {
            Ok(length) => return Ok(length.count),
            // The writer has not reached it yet.
            Err(why) if why.kind == Kind::NoReplica => {}
            Err(why) => outcome = Err(why.during("cannot learn the length of an open file")),
        }
    }
    outcome
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() && !self.wanted.is_empty() {
            self.unread = 0..0;
            self.fetch()?;
        }
        Ok(&self.packet.data()[self.unread.clone()])
    }

    fn consume(&mut self, amount: usize) {
        self.unread.start += amount;
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::{mock, write_message, write_packet};
    use crate::wire::Block;
    use crate::wire::op_response::ReadInfo;

    /// Of a block of three chunks, from a node that hangs up after each of the first `available`.
    fn read_with(available: u64) -> io::Result<Vec<u8>> {
        let node = mock::data_node(move |operation, stream| {
            let Operation::Read(ReadBlock { offset, .. }) = operation else { return };
            let info = Some(ReadInfo { checksums: Scheme::DEFAULT.into(), offset });
            write_message(stream, &OpResponse { info, ..OpResponse::default() }).unwrap();
            if offset / 512 < available {
                let data = [(offset / 512) as u8; 512];
                let sums: Vec<u8> = Scheme::DEFAULT.sums(&data).flatten().collect();
                write_packet(stream, 0, offset, &sums, &data).unwrap();
            }
        });
        let block = Block { length: Some(3 * 512), ..Block::default() };
        let mut reader = Reader {
            name_node: (Connection::new("", calls::NAME_NODE, CLIENT), String::new()),
            wanted: 0..block.length(),
            blocks: vec![LocatedBlock { block, nodes: vec![node], ..LocatedBlock::default() }],
            source: None,
            packet: Packet::default(),
            unread: 0..0,
        };
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes)
    }

    #[test]
    fn a_node_that_has_hung_up_is_asked_again_for_as_long_as_it_sends_more() {
        assert_eq!(read_with(3).unwrap(), [[0_u8; 512], [1; 512], [2; 512]].concat());
        assert!(read_with(2).is_err());
    }

    #[test]
    fn the_block_that_is_being_written_gets_a_new_token_too() {
        let (mut blocks, mut last) = ([LocatedBlock::default()], LocatedBlock::default());
        last.token.signature = b"new".to_vec();
        replace_tokens(&mut blocks, Locations { last: Some(last), ..Locations::default() });
        assert_eq!(blocks[0].token.signature, b"new");
    }
}
