//! Applications and drains in the journal. An entry has the whole record of each application that
//! changed, and the last wins.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use tenantry_service::integrity::unknown_format;
use tenantry_yarn::ApplicationId;

use crate::cluster::Record;
use crate::issued_ids::IssuedIds;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Entry<T> {
    format: u32,
    applications: T,
    /// All hosts that are drained, in each entry.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    drained: BTreeSet<String>,
    /// The IDs that are new in this entry.
    #[serde(default, skip_serializing_if = "IssuedIds::is_empty")]
    issued: IssuedIds,
}

/// What the journal adds up to.
#[derive(Default)]
pub struct JournalState {
    pub applications: BTreeMap<ApplicationId, Record>,
    pub drained: BTreeSet<String>,
    pub issued: IssuedIds,
}

impl JournalState {
    pub fn apply(&mut self, entry: &[u8]) -> anyhow::Result<()> {
        let Entry { format, applications, drained, issued } = serde_json::from_slice(entry)?;
        ensure!(format == FORMAT, unknown_format("it", format, FORMAT));
        let records: Vec<Record> = serde_json::from_value(applications)?;
        self.issued.add(issued);
        records.iter().for_each(|record| self.issued.remove(record.submission.id));
        self.applications.extend(records.into_iter().map(|record| (record.submission.id, record)));
        self.drained = drained;
        for id in Record::beyond_retention(self.applications.values()) {
            self.applications.remove(&id);
        }
        Ok(())
    }

    pub fn snapshot(&self) -> anyhow::Result<Vec<u8>> {
        encode(self.applications.values().collect(), &self.drained, self.issued.clone())
    }
}

pub fn encode(
    applications: Vec<&Record>,
    drained: &BTreeSet<String>,
    issued: IssuedIds,
) -> anyhow::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Entry {
        format: FORMAT,
        applications,
        drained: drained.clone(),
        issued,
    })?)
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
        let mut journal_state = JournalState::default();
        journal_state.apply(FIRST_FORMAT.as_bytes()).unwrap();
        assert_eq!(json(&journal_state.snapshot().unwrap()), json(FIRST_FORMAT.as_bytes()));
    }

    #[test]
    fn a_later_format_is_named() {
        let why =
            JournalState::default().apply(br#"{"format": 2, "applications": 0}"#).unwrap_err();
        assert!(why.to_string().contains("format 2"), "{why}");
    }
}
