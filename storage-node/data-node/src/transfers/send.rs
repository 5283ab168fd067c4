//! Sending a block: to a reader, to another node, or summed up.

use std::time::Instant;

use md5::{Digest, Md5};
use tenantry_hdfs::transfer::{Link, Pipeline, splice_packet, write_message, write_packet};
use tenantry_hdfs::wire::{
    self, DigestBlock, OpHeader, OpResponse, ReadBlock, Stage, WriteBlock, op_response,
};
use tenantry_hdfs::{Kind, Result, bail, ensure};
use tenantry_meter::Workflow;

use super::reply_error;
use crate::Node;
use crate::volume::Reader;

const MD5_OF_CHECKSUMS: i32 = 1;

/// If the replica turns out to be corrupt, the connection ends, and the client goes to another.
pub fn send(request: &ReadBlock, link: &mut Link, node: &Node) -> Result<()> {
    let began = Instant::now();
    let range = request.offset..request.offset.saturating_add(request.length);
    let opened = open(&request.header.base.block, range.end, node);
    let mut reader = opened.map_err(|why| reply_error(link, why))?;
    let (scheme, mut number) = (reader.scheme, 0);
    let mut offset = scheme.chunk_start(range.start);
    let start = op_response::ReadInfo { checksums: scheme.into(), offset };
    write_message(&mut link.output, &OpResponse { info: Some(start), ..OpResponse::default() })?;
    let can_splice = link.output.is_plain() && reader.can_splice();
    for piece in reader.pieces(range) {
        node.reads.throttle(piece.end - piece.start);
        let (sums, data) = reader.read(piece)?;
        let length = data.len();
        if can_splice {
            let (sums, file) = reader.source();
            splice_packet(link.output.socket(), number, offset, sums, (file, length))?;
        } else {
            write_packet(&mut link.output, number, offset, sums, data)?;
        }
        // The rest goes at the reader's pace, and a reader may ask for more than it will take.
        if number == 0 {
            Workflow::current().record_latency(began.elapsed());
        }
        (number, offset) = (number + 1, offset + length as u64);
    }
    write_packet(&mut link.output, number, offset, &[], &[])
}

/// Gives other nodes the replica as it is here, finished or open.
pub fn copy(mut header: OpHeader, targets: Vec<wire::Node>, node: &Node) -> Result<()> {
    let block = &mut header.base.block;
    let mut reader = open(block, block.length(), node)?;
    (block.stamp, block.length) = (reader.stamp, Some(reader.length));
    let length = reader.length;
    let request = WriteBlock {
        header,
        stage: if reader.is_finished { Stage::CopyFinished } else { Stage::CopyOpen }.into(),
        pipeline_size: targets.len() as u32,
        downstream: targets,
        acknowledged: length,
        sent: length,
        new_stamp: 0,
        checksums: reader.scheme.into(),
    };
    let mut pipeline = Pipeline::open(request).map_err(|error| error.why)?;
    for piece in reader.pieces(0..length) {
        node.reads.throttle(piece.end - piece.start);
        let (sums, data) = reader.read(piece.clone())?;
        pipeline.send(piece.start, sums, data).map_err(|error| error.why)?;
    }
    pipeline.finish(length).map_err(|error| error.why)
}

/// The data is read too, so that a checksum is never given for a replica that has lost it.
pub fn digest(request: &DigestBlock, node: &Node) -> Result<OpResponse> {
    if request.options.is_some_and(|options| options.kind() != MD5_OF_CHECKSUMS) {
        bail!(Kind::Unsupported, "composite CRCs are not supported");
    }
    let length = request.base.block.length();
    let mut reader = open(&request.base.block, length, node)?;
    let (scheme, mut md5) = (reader.scheme, Md5::new());
    for piece in reader.pieces(0..length) {
        node.reads.throttle(piece.end - piece.start);
        let wanted = (piece.end.min(length) - piece.start) as usize;
        scheme.sums(&reader.read(piece)?.1[..wanted]).for_each(|sum| md5.update(sum));
    }
    let digest = op_response::Digest {
        chunk_size: scheme.chunk_size() as u32,
        chunks: reader.length.div_ceil(scheme.chunk_size()),
        md5: md5.finalize().to_vec(),
        algorithm: Some(scheme.algorithm().into()),
    };
    Ok(OpResponse { digest: Some(digest), ..OpResponse::default() })
}

fn open<'a>(block: &wire::Block, least: u64, node: &'a Node) -> Result<Reader<'a>> {
    let reader = node.volume.read(block)?;
    let has = reader.length;
    ensure!(has >= least, Kind::Io, "block {} has {has} bytes, not {least}", block.id);
    Ok(reader)
}
