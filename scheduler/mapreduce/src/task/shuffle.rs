//! A reducer's fetching of its partition from every map.
//!
//! Small segments gather in memory, and are merged to disk when they fill most of the buffer. One
//! that is large, or finds no room, goes straight to disk, so no fetcher waits for another. If it is on this
//! node's disk already, it is checked and left there.

use std::collections::HashMap;
use std::ops::Deref;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tenantry_rpc::Client;
use tenantry_yarn::calls;

use super::{Context, TaskCounter, join};
use crate::Records;
use crate::protocol::MapOutput;
use crate::sort::{Disk, Merge, Run, RunWriter, Segment, Source, merge_down};

/// Each request is one wait at the node's control point.
const PART_BYTES: usize = 1 << 20;
/// The nodes to which one fetcher keeps a connection.
const MAX_KEPT_CONNECTIONS: usize = 8;
/// Parts of the buffer: the most for one segment, and what starts a merge.
const LARGEST: f64 = 0.25;
const MERGE_AT: f64 = 0.66;

#[derive(Default)]
struct Fetched {
    /// The memory of the segments below, of those on their way, and of those being merged.
    reserved: usize,
    in_memory: Vec<Vec<u8>>,
    on_disk: Vec<Run>,
}

/// Why a segment has not arrived.
enum FetchError {
    /// The map's node may do better next time, or else another.
    Remote(anyhow::Error),
    Local(anyhow::Error),
}

struct Shuffle<'a> {
    context: &'a Context<'a>,
    disk: &'a Disk<'a>,
    fetched: Mutex<Fetched>,
}

/// Fetches everything, and hands it to `reduce` in order.
pub fn gather(
    context: &Context,
    disk: &Disk,
    reduce: impl FnOnce(&mut dyn Records) -> Result<()>,
) -> Result<()> {
    let (plan, config) = (&context.definition.plan, &context.config);
    let shuffle = Shuffle { context, disk, fetched: Mutex::default() };
    std::thread::scope(|threads| {
        let fetcher = || shuffle.work().inspect_err(|_| context.scheduler.abort());
        let fetchers: Vec<_> = (0..config.fetchers).map(|_| threads.spawn(fetcher)).collect();
        fetchers.into_iter().try_for_each(join)
    })?;
    let Fetched { in_memory, on_disk, .. } = shuffle.fetched.into_inner();
    let runs = merge_down(on_disk, config.merge_factor, 1, plan, disk)?;
    let sources = runs
        .iter()
        .map(|run| run.open(0))
        .chain(in_memory.into_iter().map(Source::in_memory).map(Ok));
    reduce(&mut Merge::new(plan, sources.collect::<Result<_>>()?)?)
}

impl Shuffle<'_> {
    fn work(&self) -> Result<()> {
        let Context { scheduler, counters, assignment, env, .. } = self.context;
        let mut nodes = HashMap::new();
        // Waiting for maps is no sign of being stuck.
        while let Some(output) =
            scheduler.take(assignment.maps, || counters.add(TaskCounter::KeepAlive, 1))
        {
            if nodes.len() == MAX_KEPT_CONNECTIONS && !nodes.contains_key(&output.node) {
                nodes.clear();
            }
            let connect = || env.client(&output.node).with_max_reply_bytes(PART_BYTES);
            match self.fetch(nodes.entry(output.node.clone()).or_insert_with(connect), &output) {
                Ok(length) => {
                    counters.add(TaskCounter::ShuffledMaps, 1);
                    counters.add(TaskCounter::ShuffledBytes, length);
                    scheduler.finish_fetch(&output, Ok(()));
                    self.merge_if_full()?;
                }
                Err(FetchError::Remote(why)) => {
                    scheduler.finish_fetch(&output, Err(format!("{why:#}")))
                }
                Err(FetchError::Local(why)) => return Err(why),
            }
        }
        Ok(())
    }

    /// Returns the segment's length.
    fn fetch(&self, node: &Client, output: &MapOutput) -> Result<u64, FetchError> {
        let at = u64::from(self.context.assignment.attempt.task) * Segment::BYTES as u64;
        let segment = self
            .read(node, output, at, Segment::BYTES)
            .and_then(|entry| Segment::decode(entry[..].try_into()?));
        let segment = segment.map_err(FetchError::Remote)?;
        if self.reserve(segment.length) {
            let mut bytes = Vec::with_capacity(segment.length as usize);
            let copied = self.copy(node, output, segment, |part| {
                bytes.extend_from_slice(part);
                Ok(())
            });
            let mut fetched = self.fetched.lock();
            copied.inspect_err(|_| fetched.reserved -= segment.length as usize)?;
            fetched.in_memory.extend((!bytes.is_empty()).then_some(bytes));
        } else if output.node == self.context.env.node {
            let path = self.context.env.shared.join(output.attempt.to_string());
            let permit = |bytes| self.context.pass(calls::LOCAL_SHUFFLE, bytes);
            let run = Run::in_place(&path, segment, permit).map_err(FetchError::Remote)?;
            self.fetched.lock().on_disk.push(run);
        } else {
            let mut writer = RunWriter::new(self.disk, 1).map_err(FetchError::Local)?;
            self.copy(node, output, segment, |part| writer.put_encoded(part))?;
            writer.end_partition();
            let run = writer.finish().map_err(FetchError::Local)?;
            self.fetched.lock().on_disk.push(run);
        }
        Ok(segment.length)
    }

    fn reserve(&self, length: u64) -> bool {
        let (mut fetched, buffer) = (self.fetched.lock(), self.context.config.buffer_bytes);
        let fits = length as f64 <= LARGEST * buffer as f64
            && fetched.reserved + length as usize <= buffer;
        fetched.reserved += if fits { length as usize } else { 0 };
        fits
    }

    fn copy(
        &self,
        node: &Client,
        output: &MapOutput,
        segment: Segment,
        mut keep: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<(), FetchError> {
        let mut checksum = Segment::digest();
        for done in (0..segment.length).step_by(PART_BYTES) {
            let length = (segment.length - done).min(PART_BYTES as u64) as usize;
            let part = self
                .read(node, output, segment.offset.saturating_add(done), length)
                .map_err(FetchError::Remote)?;
            checksum.update(&part);
            keep(&part).map_err(FetchError::Local)?;
        }
        let is_intact = checksum.finalize() == u64::from(segment.checksum);
        is_intact
            .then_some(())
            .ok_or_else(|| FetchError::Remote(anyhow::anyhow!("it has failed its checksum")))
    }

    /// Waits for as long as the job's limits say.
    fn read(
        &self,
        node: &Client,
        output: &MapOutput,
        offset: u64,
        length: usize,
    ) -> Result<impl Deref<Target = [u8]>> {
        let application = self.context.env.application;
        let route =
            format!("/v1/shuffle/{application}/{}?offset={offset}&length={length}", output.attempt);
        let part = self.context.retry_while_busy(|| node.download(&route))?;
        ensure!(part.len() == length, "the node has sent {} bytes and not {length}", part.len());
        Ok(part)
    }

    fn merge_if_full(&self) -> Result<()> {
        let mut fetched = self.fetched.lock();
        let held: usize = fetched.in_memory.iter().map(Vec::len).sum();
        if (held as f64) < MERGE_AT * self.context.config.buffer_bytes as f64 {
            return Ok(());
        }
        let sources = fetched.in_memory.drain(..).map(Source::in_memory).collect();
        drop(fetched);
        let mut writer = RunWriter::new(self.disk, 1)?;
        Merge::new(&self.context.definition.plan, sources)?.drain_into(&mut writer)?;
        let run = writer.finish()?;
        let mut fetched = self.fetched.lock();
        fetched.reserved -= held;
        fetched.on_disk.push(run);
        Ok(())
    }
}
