//! Records in etcd. One too large for a request is written in parts, and committed by the last.

use std::path::Path;

use anyhow::ensure;
use etcd_client::{Compare, CompareOp, DeleteOptions, GetOptions, KeyValue, Txn, TxnOp};
use prost::Message;

use super::{Etcd, Lost, View};
use crate::integrity::{Damaged, checksum};
use crate::journal::{Archive, Epoch, Error, Index, Term};

/// A third of what etcd takes in one request.
const PART_BYTES: usize = 512 << 10;
/// At most 16 MiB, which has to arrive within the four seconds that a request gets.
pub const RECORDS_PER_PAGE: usize = 32;
/// Each takes seconds. Longer than a lease, these fail only if etcd is full or refuses us.
const ATTEMPTS: usize = 3;

#[derive(Message)]
struct Entry {
    /// Whose it is, for anybody who audits the log.
    #[prost(uint64, tag = "1")]
    epoch: Epoch,
    /// How many come before the last, each under a key of its own.
    #[prost(uint32, tag = "2")]
    parts: u32,
    #[prost(bytes, tag = "3")]
    last_part: Vec<u8>,
    /// Of its index and the whole record. The first release wrote none.
    #[prost(fixed32, optional, tag = "4")]
    checksum: Option<u32>,
}

fn checksum_of(index: Index, record: &[u8]) -> u32 {
    checksum(&[&index.to_le_bytes(), record])
}

impl Etcd {
    /// If it cannot tell whether the record went in, the term ends, and whoever leads next finds out.
    pub async fn append(&self, term: &Term, index: Index, record: &[u8]) -> Result<(), Error> {
        let mut parts: Vec<_> = record.chunks(PART_BYTES).collect();
        let last_part = parts.pop().unwrap_or_default().into();
        let checksum = Some(checksum_of(index, record));
        let entry = Entry { epoch: term.epoch, parts: parts.len() as u32, last_part, checksum };
        let write = async {
            for (number, part) in (0..).zip(parts) {
                self.put(term, TxnOp::put(self.part(index, number), part, None)).await?;
            }
            self.put(term, TxnOp::put(self.entry(index), entry.encode_to_vec(), None)).await
        };
        let written = term.ended().run_until_cancelled(write).await;
        written.unwrap_or(Err(Error::Deposed)).inspect_err(|_| term.end())
    }

    async fn put(&self, term: &Term, put: TxnOp) -> Result<(), Error> {
        let txn = Txn::new().when([self.fence(term.epoch)]).and_then([put]);
        for _ in 0..ATTEMPTS {
            match self.client.txn(txn.clone()).await {
                Ok(reply) if reply.succeeded() => return Ok(()),
                Ok(_) => break,
                failure => self.record_outcome(&failure),
            }
        }
        Err(Error::Deposed)
    }

    /// Holds until somebody else has been elected.
    pub(super) fn fence(&self, epoch: Epoch) -> Compare {
        Compare::value(self.key("epoch"), CompareOp::Equal, epoch.to_string())
    }

    /// A page of the records after `seen`. It is empty if the next one has been trimmed.
    pub(super) async fn page(&self, seen: Index) -> anyhow::Result<(View, Vec<Vec<u8>>)> {
        let range = GetOptions::new().with_range(self.entry(seen + 1 + RECORDS_PER_PAGE as u64));
        let requests = [
            TxnOp::get(self.entry(seen), Some(GetOptions::new().with_keys_only())),
            TxnOp::get(self.entry(seen + 1), Some(range)),
        ];
        let (view, [last_seen, entries]) = self.view(requests).await?;
        // An etcd that has been taken back to a snapshot lacks records that it once had.
        ensure!(seen <= view.trimmed || !last_seen.is_empty(), Lost);
        let mut records = Vec::new();
        for (index, entry) in (seen + 1..).zip(entries).filter(|_| view.trimmed <= seen) {
            ensure!(entry.key() == self.entry(index).as_bytes(), "etcd lacks the record {index}");
            records.push(self.assemble(index, entry.value()).await?);
        }
        Ok((view, records))
    }

    async fn assemble(&self, index: Index, entry: &[u8]) -> anyhow::Result<Vec<u8>> {
        let damaged = || {
            let why = "it is incomplete or fails its checksum; restore a backup";
            Damaged::new(Path::new(&format!("etcd's key {}", self.entry(index))), why)
        };
        let (entry, mut record) = (Entry::decode(entry).map_err(|_| damaged())?, Vec::new());
        for number in 0..entry.parts {
            let read = TxnOp::get(self.part(index, number), None);
            let (view, [part]) = self.view([read]).await?;
            ensure!(view.trimmed < index, "a record has just been trimmed");
            record.extend(part.first().map(KeyValue::value).ok_or_else(damaged)?);
        }
        record.extend(entry.last_part);
        let is_intact = entry.checksum.is_none_or(|sum| sum == checksum_of(index, &record));
        ensure!(is_intact && !record.is_empty(), damaged());
        Ok(record)
    }

    /// Deletes the records up to `through`, and has etcd forget its history of them.
    pub(super) async fn trim(&self, view: &View, through: Index) -> anyhow::Result<()> {
        let delete = |from, to| TxnOp::delete(from, Some(DeleteOptions::new().with_range(to)));
        let is_unchanged =
            Compare::value(self.key("trimmed"), CompareOp::Equal, view.trimmed.to_string());
        let trim = Txn::new().when([self.fence(view.epoch), is_unchanged]).and_then([
            delete(self.entry(0), self.entry(through + 1)),
            delete(self.part(0, 0), self.part(through + 1, 0)),
            TxnOp::put(self.key("trimmed"), through.to_string(), None),
        ]);
        let revision = self.client.txn(trim).await?.header().map_or(0, |it| it.revision());
        // It is refused if another kind of master has just compacted further, which is as good.
        self.client
            .ask(|mut etcd| async move { Ok(etcd.compact(revision, None).await.is_ok()) })
            .await
            .map(drop)
    }

    pub async fn backup(&self) -> anyhow::Result<Archive> {
        let mut archive = Archive::from_bytes(&self.checkpoint_bytes().await?)?;
        loop {
            let (view, records) = self.page(archive.last).await?;
            ensure!(
                view.trimmed <= archive.last,
                "this master is behind; try again, or ask the leader"
            );
            let is_last = records.len() < RECORDS_PER_PAGE;
            archive.last += records.len() as u64;
            archive.records.extend(records);
            if is_last {
                return Ok(archive);
            }
        }
    }

    fn entry(&self, index: Index) -> String {
        self.key(&format!("log/{index:020}"))
    }

    fn part(&self, index: Index, number: u32) -> String {
        self.key(&format!("parts/{index:020}/{number:010}"))
    }
}
