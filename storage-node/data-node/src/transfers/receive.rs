//! The block receiver: it forwards each packet, stores it, and acks once all nodes downstream have.

use std::io::{self, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use tenantry_access::Stream;
use tenantry_hdfs::transfer::{Link, Packet, open_pipeline, read_message, write_message};
use tenantry_hdfs::wire::{Ack, OpResponse, Stage, Status, WriteBlock};
use tenantry_hdfs::{Kind, Result, Scheme, ensure};

use super::reply_error;
use crate::Node;
use crate::volume::Writer;

/// Many times the window of any client.
const MAX_UNACKNOWLEDGED: usize = 1024;
const LINGER_FOR: Duration = Duration::from_secs(10);
const LINGER_BYTES: u64 = 64 << 20;

/// What this node has made of a packet.
struct LocalAck {
    number: i64,
    end: u64,
    status: Status,
}

pub fn receive(request: WriteBlock, capacity: u64, link: &mut Link, node: &Node) -> Result<()> {
    let (stage, scheme, mut writer) =
        begin(&request, node).map_err(|why| reply_error(link, why))?;
    let below = request.downstream.clone();
    let mut downstream = match (!below.is_empty()).then(|| open_pipeline(request)).transpose() {
        Ok(downstream) => downstream,
        Err(error) => {
            let bad_node = Some(below[error.node].address.name());
            return write_message(
                &mut link.output,
                &OpResponse { bad_node, ..OpResponse::from(&error.why) },
            );
        }
    };
    if stage == Stage::RecoverClose {
        node.volume.reports.await_ack(writer.finish().map_err(|why| reply_error(link, why))?);
        return write_message(&mut link.output, &OpResponse::default());
    }
    // Hadoop's client wants the field, even if it is empty.
    write_message(
        &mut link.output,
        &OpResponse { bad_node: Some(String::new()), ..OpResponse::default() },
    )?;

    let mut responder =
        Responder { upstream: link.output.clone(), acknowledge: writer.acknowledger() };
    let mut receiver = BlockReceiver { node, writer, stage, scheme, capacity };
    let outcome = match &mut downstream {
        None => receiver.run(&mut link.input, None, |local| responder.respond(local, &[])),
        Some(Link { input: acks, output, .. }) => thread::scope(|threads| {
            let (pending, to_answer) = mpsc::sync_channel(MAX_UNACKNOWLEDGED);
            let relay = tenantry_meter::bind(move || responder.relay(&to_answer, acks));
            thread::Builder::new().name("acks".into()).spawn_scoped(threads, relay)?;
            let pass_on = move |local| {
                pending.send(local).map_err(|_| Kind::Io.because("a node below has failed"))
            };
            receiver.run(&mut link.input, Some(output), pass_on)
        }),
    };
    drop((receiver, downstream));
    // Hanging up first would get this node blamed, whatever its last ack says.
    link.set_read_timeout(LINGER_FOR)?;
    io::copy(&mut link.input.by_ref().take(LINGER_BYTES), &mut io::sink()).ok();
    outcome
}

fn begin<'a>(request: &WriteBlock, node: &'a Node) -> Result<(Stage, Scheme, Writer<'a>)> {
    let unknown =
        |_| Kind::Unsupported.because(format!("stage {} is not supported", request.stage));
    let (stage, scheme) =
        (Stage::try_from(request.stage).map_err(unknown)?, request.checksums.try_into()?);
    let (block, has) = (&request.header.base.block, request.acknowledged);
    let writer = match stage {
        Stage::Create => node.volume.create(block, scheme),
        Stage::CopyOpen | Stage::CopyFinished => node.volume.begin_copy(block, has, scheme),
        Stage::RecoverStream => node.volume.reopen(block, request.new_stamp, has..=u64::MAX),
        Stage::Append | Stage::RecoverAppend | Stage::RecoverClose => {
            node.volume.reopen(block, request.new_stamp, has..=has)
        }
    };
    Ok((stage, scheme, writer?))
}

struct BlockReceiver<'a> {
    node: &'a Node,
    writer: Writer<'a>,
    stage: Stage,
    scheme: Scheme,
    capacity: u64,
}

impl BlockReceiver<'_> {
    fn run(
        &mut self,
        upstream: &mut impl Read,
        mut downstream: Option<&mut Stream>,
        mut deliver: impl FnMut(LocalAck) -> Result<()>,
    ) -> Result<()> {
        let mut packet = Packet::default();
        while !packet.header.is_last {
            packet.read(upstream)?;
            let end = packet.offset() + packet.data().len() as u64;
            let outcome = self.admit(&packet, end).and_then(|()| {
                // If this fails, so does the wait for its ack, which says who is to blame.
                downstream.iter_mut().for_each(|below| _ = below.write_all(packet.as_bytes()));
                self.store(&packet)
            });
            let status = outcome.as_ref().map_or_else(Status::from, |()| Status::Success);
            deliver(LocalAck { number: packet.header.number, end, status }).and(outcome)?;
        }
        Ok(())
    }

    fn admit(&self, packet: &Packet, end: u64) -> Result<()> {
        ensure!(end <= self.capacity, Kind::Io, "the block may have {} bytes", self.capacity);
        if !packet.data().is_empty() {
            self.node.writes.throttle(packet.data().len() as u64);
        }
        self.scheme.verify(packet.data(), packet.sums(), packet.offset())
    }

    fn store(&mut self, packet: &Packet) -> Result<()> {
        let stored = self.writer.write(packet.offset(), packet.data(), packet.sums(), self.scheme);
        let ended = stored.and_then(|()| match packet.header.is_last {
            true if self.stage == Stage::CopyOpen => self.writer.install_open().map(drop),
            true => self.writer.finish().map(|it| self.node.volume.reports.await_ack(it)),
            false if packet.header.sync() => self.writer.sync(),
            false => Ok(()),
        });
        ended.inspect_err(|why| {
            if why.kind != Kind::NoLease {
                tracing::warn!("cannot store a packet: {why}");
            }
        })
    }
}

struct Responder<F> {
    upstream: Stream,
    acknowledge: F,
}

impl<F: Fn(u64)> Responder<F> {
    /// Fails, after it has said so upstream, unless every node has stored the packet.
    fn respond(&mut self, local: LocalAck, below: &[i32]) -> Result<()> {
        let statuses: Vec<_> =
            [local.status.into()].into_iter().chain(below.iter().copied()).collect();
        let is_stored = statuses.iter().all(|status| *status == Status::Success as i32);
        if is_stored {
            (self.acknowledge)(local.end);
        }
        write_message(&mut self.upstream, &Ack { number: local.number, statuses })?;
        is_stored.then_some(()).ok_or_else(|| Kind::Io.because("the pipeline has broken"))
    }

    fn relay(&mut self, pending: &Receiver<LocalAck>, acks: &mut BufReader<Stream>) {
        let outcome = pending.iter().try_for_each(|local| {
            let below =
                (local.status == Status::Success).then(|| match read_message::<Ack>(acks) {
                    Ok(ack) if ack.number == local.number && !ack.statuses.is_empty() => {
                        ack.statuses
                    }
                    _ => vec![Status::Error.into()],
                });
            self.respond(local, &below.unwrap_or_default())
        });
        if outcome.is_err() {
            // The other thread may be stuck in a write to it.
            Link::shut_down(acks.get_ref());
        }
    }
}
