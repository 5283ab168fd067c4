//! The last reports of earlier runs, kept until the controller has stored them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use prost::Message;
use tenantry_api::v1::UsageReport;
use tenantry_service::integrity::{verified, with_checksum};
use tenantry_service::write_atomically;

/// A file holds one `UsageReport` and its checksum. Its extension is the version of that format.
const EXTENSION: &str = "report2";
/// Format 1 has no checksum.
const FORMAT_1_EXTENSION: &str = "report1";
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
        let bytes = with_checksum(&[], report.encode_to_vec());
        write_atomically(&self.file(report.epoch), &bytes, 0o600)?;
        for old in self.reports().iter().rev().skip(MAX_REPORTS) {
            self.remove(old.epoch);
        }
        Ok(())
    }

    /// Each with its age, oldest first.
    pub fn reports(&self) -> Vec<UsageReport> {
        let load = |file: PathBuf| {
            let extension =
                file.extension().filter(|it| *it == EXTENSION || *it == FORMAT_1_EXTENSION)?;
            let age = SystemTime::now()
                .duration_since(file.metadata().ok()?.modified().ok()?)
                .unwrap_or_default();
            let bytes = fs::read(&file).ok()?;
            let message =
                if extension == EXTENSION { verified(&[], &bytes) } else { Some(&*bytes) };
            let Some(report) = message.and_then(|it| UsageReport::decode(it).ok()) else {
                tracing::warn!("{} is damaged, so its usage is lost", file.display());
                fs::remove_file(&file).ok();
                return None;
            };
            Some(UsageReport { age_ms: (age.as_millis() as u64).max(1), ..report })
        };
        let mut reports: Vec<_> = crate::host::entries(&self.0).filter_map(load).collect();
        reports.sort_by_key(|report| std::cmp::Reverse(report.age_ms));
        reports
    }

    /// Removes those of `sent`, by epoch and time, that are now `stored`.
    pub fn discard(&self, sent: &mut Vec<(u64, u64)>, stored: &BTreeMap<u64, u64>) {
        for (epoch, _) in
            sent.extract_if(.., |(epoch, elapsed_ms)| stored.get(epoch) >= Some(elapsed_ms))
        {
            self.remove(epoch);
        }
    }

    fn remove(&self, epoch: u64) {
        for extension in [EXTENSION, FORMAT_1_EXTENSION] {
            fs::remove_file(self.file(epoch).with_extension(extension)).ok();
        }
    }

    fn file(&self, epoch: u64) -> PathBuf {
        self.0.join(format!("{epoch:016x}.{EXTENSION}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_report_is_not_sent_and_one_of_format_1_is() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::in_folder(folder.path());
        let report = UsageReport { epoch: 7, elapsed_ms: 9000, ..UsageReport::default() };
        spool.keep(&report).unwrap();
        assert_eq!(spool.reports()[0].elapsed_ms, 9000);
        let bytes = fs::read(spool.file(7)).unwrap();
        for damaged in tenantry_service::damage::variants(&bytes, 1000) {
            fs::write(spool.file(7), damaged).unwrap();
            assert!(spool.reports().iter().all(|it| it.epoch == 7 && it.elapsed_ms == 9000));
        }
        fs::write(spool.file(7).with_extension(FORMAT_1_EXTENSION), report.encode_to_vec())
            .unwrap();
        assert_eq!(spool.reports()[0].elapsed_ms, 9000);
    }
}
