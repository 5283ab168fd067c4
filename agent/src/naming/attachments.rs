//! The names that `tenantry attach` gave, kept across restarts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use tenantry_model::Workflow;
use tenantry_service::json_file;

const FORMAT: u32 = 1;
const MAX_ATTACHMENTS: usize = 10_000;

/// What a name is attached to.
pub enum AttachTarget {
    Cgroup(PathBuf),
    Unit(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Attachments {
    /// Where they are kept.
    #[serde(skip)]
    file: PathBuf,
    cgroups: BTreeMap<PathBuf, Workflow>,
    units: BTreeMap<String, Workflow>,
}

impl Attachments {
    pub fn load(file: &Path) -> anyhow::Result<Self> {
        let kept = if file.exists() { json_file::load(file, FORMAT)? } else { Self::default() };
        Ok(Self { file: file.into(), ..kept })
    }

    pub fn of(&self, path: &Path, unit: Option<&str>) -> Option<&Workflow> {
        self.cgroups.get(path).or_else(|| self.units.get(unit?))
    }

    /// Gives or takes away a name. Nothing changes unless the file does.
    pub fn set(&mut self, target: &AttachTarget, workflow: Option<Workflow>) -> anyhow::Result<()> {
        let mut next = self.clone();
        let is_removal = workflow.is_none();
        let before = match (target, workflow) {
            (AttachTarget::Cgroup(path), Some(workflow)) => {
                next.cgroups.insert(path.clone(), workflow)
            }
            (AttachTarget::Cgroup(path), None) => next.cgroups.remove(path),
            (AttachTarget::Unit(unit), Some(workflow)) => next.units.insert(unit.clone(), workflow),
            (AttachTarget::Unit(unit), None) => next.units.remove(unit),
        };
        ensure!(!is_removal || before.is_some(), "no name is attached to that");
        ensure!(
            next.cgroups.len() + next.units.len() <= MAX_ATTACHMENTS,
            "{MAX_ATTACHMENTS} names are attached already; detach some, or use rules in the config"
        );
        json_file::save(&self.file, FORMAT, &next)?;
        *self = next;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_reads_whole_and_changes_survive() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("attachments.json");
        let format_1 =
            r#"{"format":1,"contents":{"cgroups":{"/a":"etl"},"units":{"b.service":"web"}}}"#;
        std::fs::write(&file, format_1).unwrap();
        let mut attachments = Attachments::load(&file).unwrap();
        assert_eq!(attachments.of("/a".as_ref(), None).unwrap().as_str(), "etl");
        attachments.set(&AttachTarget::Cgroup("/a".into()), None).unwrap();

        let reloaded = Attachments::load(&file).unwrap();
        assert_eq!(reloaded.of("/a".as_ref(), None), None);
        assert_eq!(reloaded.of("/x".as_ref(), Some("b.service")).unwrap().as_str(), "web");
    }
}
