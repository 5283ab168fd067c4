//! Finding the replicas at a start, and salvaging those that were open.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Context;
use parking_lot::Mutex;
use tenantry_hdfs::{Kind, Result, Scheme};
use tenantry_service::sync_folder;

use super::files::{FOLDERS, Files, INCOMING, Name, Phase, Watermark, folder, read_error};
use super::reader::pieces;
use super::{Progress, Replica, Slot, Volume};

impl Volume {
    /// Opens the folder of blocks, or makes it.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let mut slots = HashMap::new();
        for folder in (0..FOLDERS).map(|number| folder(root, number)) {
            let replicas =
                load(root, &folder).with_context(|| format!("cannot read {}", folder.display()))?;
            slots.extend(replicas.into_iter().map(|it| (it.name.block, Slot::holding(it))));
        }
        fs::remove_dir_all(root.join(INCOMING)).ok();
        fs::create_dir_all(root.join(INCOMING))?;
        sync_folder(root)?;
        Ok(Self {
            reports: Default::default(),
            drops_cache: false,
            root: root.into(),
            slots: Mutex::new(slots),
            used: 0.into(),
        })
    }
}

/// Data without checksums is no replica, and is left alone: it may be all that there is of a block.
fn load(root: &Path, folder: &Path) -> Result<Vec<Replica>> {
    fs::create_dir_all(folder)?;
    let (entries, mut replicas) =
        (fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?, Vec::new());
    for name in entries.iter().filter_map(|entry| Name::parse(entry.file_name().to_str()?)) {
        let found = match name.phase {
            Phase::Finished => fs::metadata(name.data(root))
                .map(|data| Replica::new(name, data.len()))
                .map_err(read_error),
            Phase::Suspect => recheck(root, name),
            _ => salvage(root, name),
        };
        replicas.push(match found {
            Err(why) if why.kind == Kind::Checksum => {
                tracing::warn!("the replica of block {} is corrupt: {why}", name.block);
                Replica { is_corrupt: true, ..Replica::new(name, 0) }
            }
            found => found?,
        });
    }
    Ok(replicas)
}

/// A failure to read may have passed, or have been in the checksums and not in the data.
fn recheck(root: &Path, mut name: Name) -> Result<Replica> {
    let length = salvage(root, name)?.length;
    name.change(root, name.stamp, Phase::Finished)?;
    Ok(Replica::new(name, length))
}

/// Keeps the data up to the furthest mark that it bears out, and makes its checksums anew.
fn salvage(root: &Path, name: Name) -> Result<Replica> {
    let (files, scheme, mark) = match verify_marks(root, name) {
        Err(why) if why.kind == Kind::Checksum && name.phase == Phase::New => {
            (Files::create(root, name, Scheme::DEFAULT)?, Scheme::DEFAULT, Watermark::default())
        }
        verified => verified?,
    };
    let mut data = Vec::new();
    for piece in pieces(scheme, 0..mark.length()) {
        data.resize((piece.end - piece.start) as usize, 0);
        files.read_data(&mut data, piece.start)?;
        files.write_sums_of(&data, scheme, piece.start)?;
    }
    let tail = data.split_off(scheme.chunk_start(data.len() as u64) as usize);
    let progress = Some(Box::new(Progress { scheme, mark, tail, is_salvaged: true }));
    Ok(Replica { progress, ..Replica::new(name, mark.length()) })
}

fn verify_marks(root: &Path, name: Name) -> Result<(Files, Scheme, Watermark)> {
    let files = Files::open(root, name, true)?;
    let header = files.header()?;
    let scheme = header.scheme()?;
    for mark in [header.written, header.synced] {
        match mark_of(&files, scheme, mark.length()) {
            Ok(found) if found == mark => return Ok((files, scheme, mark)),
            // A transient error says nothing about the data.
            Err(why) if why.kind != Kind::Checksum => return Err(why),
            _ => {}
        }
    }
    Err(Kind::Checksum.because("what was synced has changed"))
}

fn mark_of(files: &Files, scheme: Scheme, length: u64) -> Result<Watermark> {
    let mut data = Vec::new();
    pieces(scheme, 0..length).try_fold(Watermark::default(), |mark, piece| {
        data.resize((piece.end - piece.start) as usize, 0);
        files.read_data(&mut data, piece.start).map(|()| mark.after(&data))
    })
}
