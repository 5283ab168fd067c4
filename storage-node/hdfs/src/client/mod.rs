//! A blocking client, for the `fs` commands, the scheduler and the data nodes' side of WebHDFS.

mod reader;
mod streamer;
mod writer;

pub use reader::Reader;
pub use writer::{Layout, Writer};

use crate::rpc::Connection;
use crate::transfer::{Link, Operation, read_message};
use crate::wire::op_response::Digest;
use crate::wire::{
    BaseHeader, Block, DigestBlock, FileStatus, List, Locate, LocatedBlock, Locations, Node,
    OnPath, OpHeader, OpResponse,
};
use crate::{Exception, Kind, Result, calls};

/// The words are those that clients look for.
pub fn not_found(path: &str) -> Exception {
    Kind::NotFound.because(format!("File does not exist: {path}"))
}

impl Connection {
    /// What is at `path`, if anything.
    pub fn status(&mut self, path: &str) -> Result<Option<FileStatus>> {
        Ok(self.call(calls::STATUS, OnPath { path: path.into() })?.status)
    }

    /// A directory's entries, or a file by itself under an empty name.
    pub fn list(&mut self, path: &str, with_locations: bool) -> Result<Vec<FileStatus>> {
        let mut entries: Vec<FileStatus> = Vec::new();
        loop {
            let after = entries.last().map(|entry| entry.name.clone()).unwrap_or_default();
            let reply =
                self.call(calls::LIST, List { path: path.into(), after, with_locations })?;
            let page = reply.listing.ok_or_else(|| not_found(path))?;
            entries.extend(page.entries);
            if page.remaining == 0 {
                return Ok(entries);
            }
        }
    }

    /// All the blocks of a file.
    pub fn locate(&mut self, path: &str) -> Result<Locations> {
        let whole = Locate { path: path.into(), offset: 0, length: i64::MAX.cast_unsigned() };
        self.call(calls::LOCATE, whole)?.locations.ok_or_else(|| not_found(path))
    }
}

impl LocatedBlock {
    /// The header of a data transfer operation on it.
    pub fn header(&self, client: &str) -> OpHeader {
        let base = BaseHeader { block: self.block.clone(), token: Some(self.token.clone()) };
        OpHeader { base, client: client.into() }
    }

    /// The MD5 of its checksums, from the first node that can give it.
    pub fn digest(&self) -> Result<Digest> {
        let ask = |node: &Node| {
            let mut link = Link::to(&node.address, reader::TIMEOUT)?;
            let request = DigestBlock { base: self.header("").base, options: None };
            Operation::Digest(request).write(&mut link.output)?;
            Ok(read_message::<OpResponse>(&mut link.input)?.accepted()?.digest.unwrap_or_default())
        };
        let mut outcome =
            Err(Kind::Io.because(format!("no data node has block {}", self.block.id)));
        for node in &self.nodes {
            outcome = outcome.or_else(|_| ask(node));
        }
        outcome
    }
}

impl Block {
    /// Where it ends, if it starts at `offset`.
    pub fn end(&self, offset: u64) -> u64 {
        offset.saturating_add(self.length())
    }
}
