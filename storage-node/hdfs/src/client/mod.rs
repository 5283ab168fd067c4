//! A blocking client, for the `fs` commands, the scheduler and the data nodes' side of WebHDFS.

mod reader;
mod streamer;
mod writer;

pub use reader::Reader;
pub use writer::{Layout, Writer};

use crate::rpc::Connection;
use crate::transfer::{Link, Operation, read_message};
use crate::wire::list_nodes::Which;
use crate::wire::op_response::Digest;
use crate::wire::set_safe_mode::Action;
use crate::wire::*;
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

    /// Makes a directory with `mode`, or with `unmasked` where there is a default ACL.
    pub fn mkdir(
        &mut self,
        path: &str,
        mode: u32,
        unmasked: u32,
        with_parents: bool,
    ) -> Result<()> {
        let (permission, unmasked) = (Permission { mode }, Some(Permission { mode: unmasked }));
        let request = MakeDirectories { path: path.into(), permission, with_parents, unmasked };
        self.call(calls::MAKE_DIRECTORIES, request).map(drop)
    }

    /// Renames in one step.
    pub fn rename(&mut self, from: String, to: String, overwrite: bool) -> Result<()> {
        let request = Rename { from, to, overwrite: Some(overwrite), to_trash: None };
        self.call(calls::RENAME_STRICTLY, request).map(drop)
    }

    /// Returns whether there was anything to delete.
    pub fn delete(&mut self, path: &str, recursive: bool) -> Result<bool> {
        Ok(self.call(calls::DELETE, Delete { path: path.into(), recursive })?.result)
    }

    /// The data nodes in one state.
    pub fn nodes(&mut self, which: Which) -> Result<Vec<Node>> {
        Ok(self.call(calls::LIST_NODES, ListNodes { which: which.into() })?.nodes)
    }

    /// Returns whether the store is in safe mode after `action`.
    pub fn safe_mode(&mut self, action: Action) -> Result<bool> {
        Ok(self.call(calls::SET_SAFE_MODE, SetSafeMode { action: action.into() })?.result)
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
