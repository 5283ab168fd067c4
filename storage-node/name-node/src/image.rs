//! The namespace image: frames of edits, each with a length and a checksum. An empty one ends it.
//!
//! A record of the journal has the same contents as a frame, so [`replay`] applies both.

use anyhow::{Context, ensure};
use prost::Message;
use tenantry_service::integrity::unknown_format;
use tenantry_service::journal;

use crate::edits::edit::Change;
use crate::edits::{Edit, Edits, Reply};
use crate::namesystem::{FORMAT, Namesystem, Snapshot};
use crate::retry_cache::CallId;

const EDITS_PER_FRAME: usize = 1024;

impl journal::Snapshot for Snapshot {
    fn pieces(&self) -> impl Iterator<Item = impl AsRef<[u8]>> {
        let (mut changes, mut replies) = (self.edits(), self.replies());
        let frames = std::iter::repeat_with(move || {
            let edits = changes.by_ref().take(EDITS_PER_FRAME).map(|it| Edit { change: Some(it) });
            let replies = replies.by_ref().take(EDITS_PER_FRAME).collect();
            Edits { edits: edits.collect(), replies }.encode_to_vec()
        });
        frames.take_while(|frame| !frame.is_empty()).chain([Vec::new()]).map(|frame| {
            let head = [frame.len() as u32, crc_fast::crc32_iscsi(&frame)].map(u32::to_le_bytes);
            [head.as_flattened(), &frame].concat()
        })
    }
}

/// Applies an image to an empty namesystem.
pub fn read(image: &[u8], namesystem: &mut Namesystem) -> anyhow::Result<()> {
    let (mut rest, short) = (image, "the image is truncated");
    loop {
        let at = image.len() - rest.len();
        let (length, after) = rest.split_first_chunk().context(short)?;
        let (checksum, after) = after.split_first_chunk().context(short)?;
        let (frame, after) =
            after.split_at_checked(u32::from_le_bytes(*length) as usize).context(short)?;
        let is_intact = crc_fast::crc32_iscsi(frame) == u32::from_le_bytes(*checksum);
        ensure!(is_intact, "the image fails its checksum near byte {at}");
        if frame.is_empty() {
            // A stretch of zeros looks like the end.
            ensure!(at > 0 && after.is_empty(), "the image is damaged near byte {at}");
            return Ok(());
        }
        replay(frame, namesystem)?;
        rest = after;
    }
}

/// Applies a frame, or a record of the journal.
pub fn replay(record: &[u8], namesystem: &mut Namesystem) -> anyhow::Result<()> {
    let Edits { edits, replies } = Edits::decode(record)?;
    for Reply { client, call, reply } in replies {
        let call = CallId::new(&client, call).context("a reply is to no client")?;
        namesystem.retry_cache.remember(call, reply.into(), namesystem.now.instant);
    }
    for edit in edits {
        let change =
            edit.change.context("an edit is of an unknown kind; run the release that wrote it")?;
        if let Change::Begin(begin) = &change {
            let found = begin.format;
            ensure!((1..=FORMAT).contains(&found), unknown_format("it", found, FORMAT));
        }
        namesystem.apply(&change);
    }
    Ok(())
}
