//! Finding the replicas at a start, and salvaging those that were open.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::Path;

use anyhow::Context;
use parking_lot::Mutex;
use tenantry_hdfs::{Kind, Result, Scheme};

use super::files::{FOLDERS, Files, Mark, Name, folder};
use super::reading::pieces;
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
        File::open(root)?.sync_all()?;
        Ok(Self {
            news: Default::default(),
            root: root.into(),
            slots: Mutex::new(slots),
            used: 0.into(),
        })
    }
}

fn load(root: &Path, folder: &Path) -> Result<Vec<Replica>> {
    fs::create_dir_all(folder)?;
    let (mut names, mut data) = (Vec::new(), HashSet::new());
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        names.extend(name.to_str().and_then(Name::parse));
        data.extend(name.to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    let mut replicas = Vec::new();
    for name in names {
        let found = match (data.remove(&name.block), name.is_finished) {
            (true, true) => Ok(Replica::new(name, fs::metadata(name.data(root))?.len())),
            (true, false) => salvage(root, name),
            (false, _) => Err(Kind::Checksum.because("its data is missing")),
        };
        replicas.push(match found {
            Err(why) if why.kind == Kind::Checksum => {
                tracing::warn!("the replica of block {} is corrupt: {why}", name.block);
                Replica { is_corrupt: true, ..Replica::new(name, 0) }
            }
            found => found?,
        });
    }
    data.into_iter().try_for_each(|block| fs::remove_file(folder.join(block.to_string())))?;
    Ok(replicas)
}

/// Keeps the data up to the furthest mark that it bears out, and makes its checksums anew.
fn salvage(root: &Path, name: Name) -> Result<Replica> {
    let files = Files::open(root, name, true)?;
    let (files, scheme, mark) = match files.header() {
        Ok(header) if header.synced.length() > 0 || header.scheme().is_ok() => {
            let scheme = header.scheme()?;
            let holds =
                |mark: &Mark| mark_of(&files, scheme, mark.length()).is_ok_and(|it| it == *mark);
            let mark = [header.written, header.synced].into_iter().find(holds);
            (
                files,
                scheme,
                mark.ok_or_else(|| Kind::Checksum.because("what was synced has changed"))?,
            )
        }
        // It was never synced, and a power cut has taken even its header.
        _ => (Files::create(root, name, Scheme::USUAL)?, Scheme::USUAL, Mark::default()),
    };
    let mut data = Vec::new();
    for piece in pieces(scheme, 0..mark.length()) {
        data.resize((piece.end - piece.start) as usize, 0);
        files.read_data(&mut data, piece.start)?;
        files.write_sums(
            scheme.sums(&data).collect::<Vec<_>>().as_flattened(),
            scheme,
            piece.start,
        )?;
    }
    let tail = data.split_off(scheme.chunk_start(data.len() as u64) as usize);
    let progress = Some(Box::new(Progress { scheme, mark, tail, is_salvaged: true }));
    Ok(Replica { progress, ..Replica::new(name, mark.length()) })
}

fn mark_of(files: &Files, scheme: Scheme, length: u64) -> Result<Mark> {
    let mut data = Vec::new();
    pieces(scheme, 0..length).try_fold(Mark::default(), |mark, piece| {
        data.resize((piece.end - piece.start) as usize, 0);
        files.read_data(&mut data, piece.start).map(|()| mark.after(&data))
    })
}
