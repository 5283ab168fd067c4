//! An image: the whole namespace in one file, as frames of edits. Each frame has a length and a
//! checksum, and an empty one ends the file.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use prost::Message;

use crate::edits::edit::Change;
use crate::edits::{Edit, Edits};
use crate::namesystem::{FORMAT, Namesystem};

const EDITS_PER_FRAME: usize = 1024;

/// In memory, so that the namespace's lock is never held while a disk takes its time.
pub fn encode(namesystem: &Namesystem) -> Vec<u8> {
    let (mut changes, mut image) = (namesystem.image(), Vec::new());
    loop {
        let edits = changes.by_ref().take(EDITS_PER_FRAME).map(|it| Edit { change: Some(it) });
        let frame = Edits { edits: edits.collect() }.encode_to_vec();
        let head = [frame.len() as u32, crc32c::crc32c(&frame)].map(u32::to_le_bytes);
        image.extend(head.as_flattened());
        image.extend(&frame);
        if frame.is_empty() {
            return image;
        }
    }
}

/// Applies an image to an empty namesystem, and returns its size.
pub fn read(path: &Path, namesystem: &mut Namesystem) -> anyhow::Result<u64> {
    let (mut file, mut frame, mut size) = (BufReader::new(File::open(path)?), Vec::new(), 0);
    loop {
        let mut head = [[0; 4]; 2];
        file.read_exact(head.as_flattened_mut()).context("it has been cut short")?;
        let [length, checksum] = head.map(u32::from_le_bytes);
        frame.clear();
        size += file.by_ref().take(length.into()).read_to_end(&mut frame)? as u64;
        ensure!(crc32c::crc32c(&frame) == checksum, "it fails its checksum near byte {size}");
        if length == 0 {
            // A stretch of zeros looks like the end.
            ensure!(size > 0 && file.read(&mut [0])? == 0, "it is damaged near byte {size}");
            return Ok(size);
        }
        replay(&frame, namesystem)?;
    }
}

/// Applies a frame, or a record of the journal.
pub fn replay(record: &[u8], namesystem: &mut Namesystem) -> anyhow::Result<()> {
    for edit in Edits::decode(record)?.edits {
        let change =
            edit.change.context("an edit is of an unknown kind; run the release that wrote it")?;
        if let Change::Begin(begin) = &change {
            let found = begin.format;
            ensure!(found == FORMAT, "it has format {found} and this Tenantry reads {FORMAT}");
        }
        namesystem.apply(&change);
    }
    Ok(())
}
