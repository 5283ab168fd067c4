//! The last reports of earlier runs, kept until the controller has stored them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use prost::Message;
use tenantry_api::v1::UsageReport;
use tenantry_service::write_atomically;

/// A file holds one `UsageReport`. Its ending is the version of that format.
const ENDING: &str = "report1";
/// With more, an agent that keeps restarting alone would fill the disk. The oldest go first.
const MAX_REPORTS: usize = 16;

#[derive(Clone)]
pub struct Spool(PathBuf);

impl Spool {
    pub fn in_folder(data: &Path) -> Self {
        Self(data.join("unsent"))
    }

    pub fn keep(&self, report: &UsageReport) -> anyhow::Result<()> {
        fs::create_dir_all(&self.0).with_context(|| format!("cannot make {}", self.0.display()))?;
        write_atomically(&self.file(report.epoch), &report.encode_to_vec(), 0o600)?;
        for old in self.reports().iter().rev().skip(MAX_REPORTS) {
            fs::remove_file(self.file(old.epoch)).ok();
        }
        Ok(())
    }

    /// Each with its age, oldest first.
    pub fn reports(&self) -> Vec<UsageReport> {
        let load = |file: PathBuf| {
            file.extension().filter(|ending| *ending == ENDING)?;
            let age = SystemTime::now()
                .duration_since(file.metadata().ok()?.modified().ok()?)
                .unwrap_or_default();
            let report = UsageReport::decode(&*fs::read(file).ok()?).ok()?;
            Some(UsageReport { age_ms: (age.as_millis() as u64).max(1), ..report })
        };
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut reports: Vec<_> = files.filter_map(|entry| load(entry.path())).collect();
        reports.sort_by_key(|report| std::cmp::Reverse(report.age_ms));
        reports
    }

    /// Removes those of `sent`, by epoch and time, that are now `stored`.
    pub fn discard(&self, sent: &mut Vec<(u64, u64)>, stored: &BTreeMap<u64, u64>) {
        for (epoch, _) in
            sent.extract_if(.., |(epoch, elapsed_ms)| stored.get(epoch) >= Some(elapsed_ms))
        {
            fs::remove_file(self.file(epoch)).ok();
        }
    }

    fn file(&self, epoch: u64) -> PathBuf {
        self.0.join(format!("{epoch:016x}.{ENDING}"))
    }
}
