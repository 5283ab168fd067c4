//! Writing a file, block by block, under a lease.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use super::streamer::DataStreamer;
use crate::rpc::Connection;
use crate::transfer::PACKET_BYTES;
use crate::wire::{
    AbandonBlock, AddBlock, Append, Block, Complete, Create, FileStatus, Node, Nothing, OpenFlag,
    Permission, RenewLease,
};
use crate::{Kind, Result, Scheme, bail, calls};

const RENEW_EVERY: Duration = Duration::from_secs(20);
/// As Hadoop's client, whose data nodes hang up after a minute.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(30);
const COMPLETE_TIMEOUT: Duration = Duration::from_secs(60);
/// By then the name node knows whether a node has stopped.
const EXCLUDE_FOR: Duration = Duration::from_secs(60);
const ATTEMPTS_PER_BLOCK: usize = 5;

/// How a new file is to be. What is not given is the store's default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// Its permission bits, by default 644.
    pub mode: Option<u32>,
    /// The bits before any umask, which count below a default ACL. By default they are `mode`, or 666.
    pub unmasked_mode: Option<u32>,
    /// How many replicas each block has.
    pub replication: Option<u32>,
    /// The size of its blocks.
    pub block_size: Option<u64>,
    /// Whether it may replace a file.
    pub overwrite: bool,
    /// Whether it has to replace one.
    pub must_exist: bool,
    /// Whether its directory has to exist.
    pub needs_parent: bool,
}

/// An open file. Nothing is promised of it until [`Self::close`] has succeeded.
pub struct Writer {
    name_node: Connection,
    path: String,
    client: String,
    status: FileStatus,
    previous: Option<Block>,
    current: Arc<CurrentBlock>,
    /// The data of the next packet.
    buffer: Vec<u8>,
    /// The nodes that have failed lately, and when.
    excluded: Vec<(Node, Instant)>,
    _renewal: mpsc::Sender<()>,
    _keep_alive: mpsc::Sender<()>,
}

/// The block that is being written, shared with the thread that keeps its pipeline open.
type CurrentBlock = Mutex<Option<DataStreamer>>;

impl Writer {
    /// Creates a file, and the directories above it unless the layout needs its parent.
    pub fn create(mut name_node: Connection, path: &str, layout: Layout) -> Result<Self> {
        let (defaults, client) =
            (name_node.call(calls::DEFAULTS, Nothing {})?.values, new_client());
        let overwrite = if layout.overwrite { OpenFlag::Overwrite as u32 } else { 0 };
        let create = if layout.must_exist { 0 } else { OpenFlag::Create as u32 };
        let unmasked = layout.unmasked_mode.or(layout.mode).unwrap_or(0o666);
        let request = Create {
            path: path.into(),
            permission: Permission { mode: layout.mode.unwrap_or(0o644) },
            client: client.clone(),
            flags: create | overwrite,
            with_parents: !layout.needs_parent,
            replication: layout.replication.unwrap_or(defaults.replication),
            block_size: layout.block_size.unwrap_or(defaults.block_size),
            unmasked: Some(Permission { mode: unmasked }),
            ..Create::default()
        };
        let status = name_node.call(calls::CREATE, request)?.status;
        Self::new(name_node, path, client, status)
    }

    /// Opens a file at its end.
    pub fn append(mut name_node: Connection, path: &str) -> Result<Self> {
        let client = new_client();
        let request = Append { path: path.into(), client: client.clone(), flags: None };
        let opened = name_node.call(calls::APPEND, request)?;
        let mut writer = Self::new(name_node, path, client, opened.status)?;
        match opened.last {
            Some(last) => {
                let streamer = DataStreamer::append(&mut writer.name_node, &writer.client, last)?;
                *lock(&writer.current) = Some(streamer);
            }
            None => writer.previous = writer.name_node.locate(path)?.last.map(|last| last.block),
        }
        Ok(writer)
    }

    fn new(
        name_node: Connection,
        path: &str,
        client: String,
        status: Option<FileStatus>,
    ) -> Result<Self> {
        let status = status.filter(|status| status.block_size() > 0);
        let current = Arc::new(CurrentBlock::default());
        Ok(Self {
            status: status.ok_or_else(|| Kind::Malformed.because("the file has no block size"))?,
            _renewal: keep_lease(name_node.sibling(), client.clone())?,
            _keep_alive: keep_pipeline(&current, KEEP_ALIVE_EVERY)?,
            name_node,
            path: path.into(),
            client,
            previous: None,
            current,
            buffer: Vec::new(),
            excluded: Vec::new(),
        })
    }

    /// Ends the file. All of it is then on the disks.
    pub fn close(mut self) -> Result<()> {
        self.send()?;
        self.end_block()?;
        let Self { path, client, previous: last, status, .. } = self;
        let (request, began) = (Complete { path, client, last, file: status.id }, Instant::now());
        while !self.name_node.call(calls::COMPLETE, request.clone())?.result {
            if began.elapsed() > COMPLETE_TIMEOUT {
                bail!(Kind::Io, "no data node has reported the last block");
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// How much the next packet can hold. One that starts inside a chunk ends with that chunk.
    fn packet_size(&self) -> usize {
        let length = lock(&self.current).as_ref().map_or(0, DataStreamer::length);
        let most = match length % Scheme::DEFAULT.chunk_size() {
            0 => PACKET_BYTES as u64,
            begun => Scheme::DEFAULT.chunk_size() - begun,
        };
        most.min(self.status.block_size().saturating_sub(length)) as usize
    }

    fn send(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let begun = lock(&self.current).take();
        let streamer = begun.map_or_else(|| self.begin_block(), Ok)?;
        let mut current = lock(&self.current);
        let streamer = current.insert(streamer);
        self.buffer = streamer.send(&mut self.name_node, std::mem::take(&mut self.buffer))?;
        let is_full = streamer.length() >= self.status.block_size();
        drop(current);
        if is_full { self.end_block() } else { Ok(()) }
    }

    fn begin_block(&mut self) -> Result<DataStreamer> {
        let (path, client, file) = (&self.path, &self.client, self.status.id);
        let mut failure = None;
        self.excluded.retain(|(_, since)| since.elapsed() < EXCLUDE_FOR);
        for _ in 0..ATTEMPTS_PER_BLOCK {
            let request = AddBlock {
                path: path.clone(),
                client: client.clone(),
                previous: self.previous.clone(),
                excluded: self.excluded.iter().map(|(node, _)| node.clone()).collect(),
                file,
                ..AddBlock::default()
            };
            let located = match self.name_node.call(calls::ADD_BLOCK, request) {
                Ok(reply) => reply.located,
                Err(why) => return Err(failure.unwrap_or(why)),
            };
            let error = match DataStreamer::create(client, located.clone()) {
                Ok(streamer) => return Ok(streamer),
                Err(error) => error,
            };
            let node = located.nodes.get(error.node).cloned().unwrap_or_default();
            failure =
                Some(error.why.during(format_args!("cannot write to {}", node.address.name())));
            self.excluded.push((node, Instant::now()));
            let block = located.block;
            let request = AbandonBlock { block, path: path.clone(), client: client.clone(), file };
            self.name_node.call(calls::ABANDON_BLOCK, request)?;
        }
        Err(failure.expect("every attempt has failed"))
    }

    fn end_block(&mut self) -> Result<()> {
        let begun = lock(&self.current).take();
        if let Some(streamer) = begun {
            let (block, failed) = streamer.finish(&mut self.name_node)?;
            self.previous = Some(block);
            self.excluded.extend(failed.into_iter().map(|node| (node, Instant::now())));
        }
        Ok(())
    }
}

impl Write for Writer {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let size = self.packet_size();
        let amount = data.len().min(size - self.buffer.len());
        self.buffer.extend_from_slice(&data[..amount]);
        if self.buffer.len() == size {
            self.send()?;
        }
        Ok(amount)
    }

    /// Makes all that has been written visible to new readers.
    fn flush(&mut self) -> io::Result<()> {
        self.send()?;
        let mut current = lock(&self.current);
        Ok(current.as_mut().map_or(Ok(()), |streamer| streamer.drain(&mut self.name_node))?)
    }
}

fn new_client() -> String {
    format!("tenantry-{:016x}", fastrand::u64(..))
}

fn lock(current: &CurrentBlock) -> MutexGuard<'_, Option<DataStreamer>> {
    current.lock().expect("no panic while a block is written")
}

/// Renews a lease until the sender is dropped.
fn keep_lease(mut name_node: Connection, client: String) -> io::Result<mpsc::Sender<()>> {
    repeat("lease", RENEW_EVERY, move || {
        // If the lease is lost, the writer's next call says so.
        name_node.call(calls::RENEW_LEASE, RenewLease { client: client.clone() }).ok();
    })
}

/// Sends keep-alives until the sender is dropped. They have a thread of their own, since they wait
/// for the acks of throttled packets, and the lease cannot.
fn keep_pipeline(current: &Arc<CurrentBlock>, period: Duration) -> io::Result<mpsc::Sender<()>> {
    let current = Arc::downgrade(current);
    repeat("keep-alive", period, move || {
        let Some(shared) = current.upgrade() else { return };
        // A writer that has the lock is not idle.
        let Ok(mut idle) = shared.try_lock() else { return };
        if let Some(streamer) = idle.as_mut() {
            streamer.keep_alive();
        }
    })
}

/// Does `work` on a new thread after each `period`, until the sender is dropped.
fn repeat(
    name: &str,
    period: Duration,
    mut work: impl FnMut() + Send + 'static,
) -> io::Result<mpsc::Sender<()>> {
    let (guard, dropped) = mpsc::channel();
    thread::Builder::new().name(name.into()).spawn(move || {
        while dropped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            work();
        }
    })?;
    Ok(guard)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::{Packet, mock, write_message};
    use crate::wire::{Ack, LocatedBlock, OpResponse, Status};

    #[test]
    fn an_idle_writer_sends_keep_alives_that_do_not_end_its_block() {
        let (sender, received) = mpsc::channel();
        let node = mock::data_node(move |_, stream| {
            write_message(stream, &OpResponse::default()).unwrap();
            let mut packet = Packet::default();
            while packet.read(stream).is_ok() {
                let (number, statuses) = (packet.header.number, vec![Status::Success as i32]);
                sender.send((number, packet.header.is_last)).ok();
                write_message(stream, &Ack { number, statuses }).ok();
            }
        });
        let located = LocatedBlock { nodes: vec![node], ..LocatedBlock::default() };
        let current = Arc::new(Mutex::new(Some(DataStreamer::create("test", located).unwrap())));
        let _keep_alive = keep_pipeline(&current, Duration::from_millis(1)).unwrap();
        for _ in 0..3 {
            assert_eq!(received.recv_timeout(Duration::from_secs(10)), Ok((-1, false)));
        }
    }
}
