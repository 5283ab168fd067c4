//! A tier's write-ahead log: its records that are in no segment yet.
//!
//! Each is a little-endian length of four bytes, and then protobuf with a checksum.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use prost::Message;
use tenantry_service::integrity::{verified, with_checksum};
use tenantry_service::{remove_drafts, set_aside, sync_folder, write_atomically};

use super::interval::Record;

pub struct Wal {
    path: PathBuf,
    /// None while the file is not known to end with a whole record.
    file: Option<File>,
    /// The serial up to which it has all records.
    pub synced: u64,
}

impl Wal {
    /// Also returns its records. Damaged ones are left out.
    pub fn open(path: PathBuf) -> (Self, Vec<Record>) {
        remove_drafts(&path);
        let bytes = fs::read(&path).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::error!("cannot read {}: {error}", path.display());
                set_aside(&path, "damaged").ok();
            }
            Vec::new()
        });
        let (mut records, mut rest) = (Vec::<Record>::new(), &bytes[..]);
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((stored, after)) =
                after.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            let record = verified(&[], stored).and_then(|bytes| Record::decode(bytes).ok());
            records.extend(record.filter(|record| record.first > 0));
            rest = after;
        }
        let synced = records.last().map_or(0, |record| record.last);
        (Self { path, file: None, synced }, records)
    }

    /// Makes the file have all of `head`, which is in order.
    pub fn sync(&mut self, head: &[Arc<Record>]) -> anyhow::Result<()> {
        let new = &head[head.partition_point(|record| record.last <= self.synced)..];
        let Some(last) = new.last() else { return Ok(()) };
        match self.file.take() {
            Some(mut file) => {
                let written = file.write_all(&encode(new)).and_then(|()| file.sync_data());
                written.with_context(|| format!("cannot write {}", self.path.display()))?;
                self.file = Some(file);
            }
            None => self.replace(head)?,
        }
        self.synced = last.last;
        Ok(())
    }

    /// Makes it have only these.
    pub fn replace(&mut self, head: &[Arc<Record>]) -> anyhow::Result<()> {
        self.file = None;
        write_atomically(&self.path, &encode(head), 0o600)?;
        self.path.parent().map(sync_folder).transpose()?;
        self.file = Some(OpenOptions::new().append(true).open(&self.path)?);
        Ok(())
    }
}

fn encode(records: &[Arc<Record>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for record in records {
        let stored = with_checksum(&[], record.encode_to_vec());
        bytes.extend((stored.len() as u32).to_le_bytes());
        bytes.extend(stored);
    }
    bytes
}
