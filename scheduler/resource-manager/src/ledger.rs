//! Applications in the journal. An entry has the whole record of each that changed, and the last wins.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tenantry_service::journal::{Epoch, Index, Journal};

use crate::cluster::Record;

const FORMAT: u32 = 1;
const ENTRIES_PER_CHECKPOINT: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Entry<T> {
    format: u32,
    applications: T,
}

pub struct Ledger<J> {
    journal: J,
    epoch: Epoch,
    last: Index,
    since_checkpoint: usize,
}

impl<J: Journal> Ledger<J> {
    /// Takes the journal over, and returns the records in it, the oldest first.
    pub async fn open(journal: J) -> anyhow::Result<(Self, Vec<Record>)> {
        let (epoch, tail) = (journal.claim().await?, journal.read(0).await?);
        let mut records = Vec::new();
        for entry in tail.snapshot.iter().chain(&tail.records) {
            records.extend(decode(entry).context("cannot read the resource manager's journal")?);
        }
        Ok((
            Self { journal, epoch, last: tail.last, since_checkpoint: tail.records.len() },
            records,
        ))
    }

    pub async fn write(&mut self, changed: Vec<&Record>) -> anyhow::Result<()> {
        self.last = self.journal.append(self.epoch, encode(changed)?).await?;
        self.since_checkpoint += 1;
        Ok(())
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.since_checkpoint >= ENTRIES_PER_CHECKPOINT
    }

    pub async fn checkpoint(&mut self, all: Vec<&Record>) -> anyhow::Result<()> {
        self.journal.checkpoint(self.epoch, self.last, encode(all)?).await?;
        self.since_checkpoint = 0;
        Ok(())
    }
}

fn encode(applications: Vec<&Record>) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Entry { format: FORMAT, applications })
}

fn decode(bytes: &[u8]) -> anyhow::Result<Vec<Record>> {
    let Entry { format, applications } = serde_json::from_slice(bytes)?;
    ensure!(
        format == FORMAT,
        "it has format {format} and this Tenantry reads {FORMAT}; run the release that wrote it"
    );
    Ok(serde_json::from_value(applications)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_FORMAT: &str = r#"{"format": 1, "applications": [{
        "submission": {"id": "application_5_0001", "name": "n", "kind": "RUN", "tenant": "etl",
            "queue": "default", "max_attempts": 2, "command": ["true"],
            "resources": {"cores": 0, "memory_bytes": 1024}, "scratch": "hdfs://nn:1/tmp",
            "setting": {"user": "u", "environment": {"A": "b"},
                "files": {"f": {"url": "hdfs://nn:1/f", "is_archive": false}}}},
        "submitted_ms": 7, "phase": {"ended": {"verdict": {"failed": "why"}, "at_ms": 9}},
        "attempts": [{"began_ms": 7, "state": {"over": {"node": "a:1", "end": {"interrupted": "lost"}}}},
            {"began_ms": 8, "state": {"running": {"node": "b:1"}}}],
        "progress": {"stages": {"map": 0.5}, "counters": {"g": {"n": 1}}, "setbacks": [], "tasks": {}},
        "cost": {"cpu_seconds": 1.5, "peak_memory_bytes": 3}}]}"#;

    #[test]
    fn the_first_format_reads_whole() {
        let json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
        let records = decode(FIRST_FORMAT.as_bytes()).unwrap();
        assert_eq!(json(&encode(records.iter().collect()).unwrap()), json(FIRST_FORMAT.as_bytes()));
    }

    #[test]
    fn a_later_format_is_named() {
        let why = decode(br#"{"format": 2, "applications": 0}"#).unwrap_err();
        assert!(why.to_string().contains("format 2"), "{why}");
    }
}
