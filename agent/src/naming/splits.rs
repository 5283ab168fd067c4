//! Which servers are split into tenants, and by what. The settings of `tenantry split` are kept
//! across restarts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use tenantry_model::Workflow;
use tenantry_service::json_file;

use super::Namer;

const FORMAT: u32 = 1;
const MAX_SPLITS: usize = 1000;

/// What tells a server's tenants apart.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(try_from = "String", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SplitBy {
    Role,
    Database,
    Client,
    Off,
}

impl FromStr for SplitBy {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let is_named = |by: &Self| by.to_string().eq_ignore_ascii_case(text.trim());
        Self::VARIANTS.iter().copied().find(is_named).with_context(|| {
            format!("cannot split by {text:?}; write role, database, client or off")
        })
    }
}

impl TryFrom<String> for SplitBy {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

/// Where a setting comes from.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Command,
    Config,
}

/// The settings of `tenantry split`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Splits {
    /// Where they are kept.
    #[serde(skip)]
    file: PathBuf,
    workflows: BTreeMap<Workflow, SplitBy>,
}

impl Splits {
    pub fn load(file: &Path) -> anyhow::Result<Self> {
        let kept = if file.exists() { json_file::load(file, FORMAT)? } else { Self::default() };
        Ok(Self { file: file.into(), ..kept })
    }

    /// Makes or removes a setting. Nothing changes unless the file does.
    pub fn set(&mut self, server: &Workflow, by: Option<SplitBy>) -> anyhow::Result<()> {
        let mut next = self.clone();
        match by {
            Some(by) => _ = next.workflows.insert(server.clone(), by),
            None => ensure!(
                next.workflows.remove(server).is_some(),
                "`tenantry split` has set nothing for {server}"
            ),
        }
        ensure!(
            next.workflows.len() <= MAX_SPLITS,
            "{MAX_SPLITS} workflows have a setting already; remove some with --reset, or set one on their parent"
        );
        json_file::save(&self.file, FORMAT, &next)?;
        *self = next;
        Ok(())
    }
}

impl Namer {
    /// Whether any server has a setting.
    pub fn has_splits(&self) -> bool {
        !self.splits.workflows.is_empty() || !self.config.splits.is_empty()
    }

    /// The nearest setting at or above `server`. At one name, the command's overrides the config's.
    pub fn split_of(&self, server: &Workflow) -> SplitBy {
        let set_at = |name: &str| {
            let configured = || self.config.splits.iter().find(|it| it.workflow.as_str() == name);
            self.splits.workflows.get(name).copied().or_else(|| Some(configured()?.by))
        };
        server.lineage().rev().find_map(set_at).unwrap_or(SplitBy::Role)
    }

    /// The settings in force.
    pub fn split_settings(&self) -> BTreeMap<&Workflow, (SplitBy, Source)> {
        let configured =
            self.config.splits.iter().map(|it| (&it.workflow, (it.by, Source::Config)));
        let commanded = self.splits.workflows.iter().map(|(of, by)| (of, (*by, Source::Command)));
        let mut settings = BTreeMap::new();
        for (server, setting) in commanded.chain(configured) {
            settings.entry(server).or_insert(setting);
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::naming::tests::namer;

    fn named(name: &str) -> Workflow {
        name.parse().unwrap()
    }

    #[test]
    fn the_nearest_setting_wins_and_the_command_overrides_the_config() {
        let folder = tempfile::tempdir().unwrap();
        let mut namer = namer(
            "split = [{ workflow = 'db', by = 'Database' }, { workflow = 'db/a', by = 'CLIENT' },
                      { workflow = 'db/a', by = 'role' }]",
        );
        namer.splits = Splits::load(&folder.path().join("splits.json")).unwrap();
        let of = |namer: &Namer| ["dbx", "db/b", "db/a/1"].map(|it| namer.split_of(&named(it)));
        assert_eq!(of(&namer), [SplitBy::Role, SplitBy::Database, SplitBy::Client]);

        namer.splits.set(&named("db"), Some(SplitBy::Off)).unwrap();
        assert_eq!(of(&namer), [SplitBy::Role, SplitBy::Off, SplitBy::Client]);
        assert_eq!(
            Vec::from_iter(namer.split_settings().into_values()),
            [(SplitBy::Off, Source::Command), (SplitBy::Client, Source::Config)]
        );
        namer.splits.set(&named("db"), None).unwrap();
        assert_eq!(namer.split_of(&named("db")), SplitBy::Database);
        assert!(namer.splits.set(&named("db"), None).is_err());
    }

    #[test]
    fn format_1_reads_whole_and_changes_survive() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("splits.json");
        std::fs::write(&file, r#"{"format":1,"contents":{"workflows":{"a":"client"}}}"#).unwrap();
        Splits::load(&file).unwrap().set(&named("b"), Some(SplitBy::Off)).unwrap();
        let kept = [(named("a"), SplitBy::Client), (named("b"), SplitBy::Off)];
        assert_eq!(Splits::load(&file).unwrap().workflows, kept.into());
    }

    #[test]
    fn a_full_table_takes_changes_but_no_new_name() {
        let folder = tempfile::tempdir().unwrap();
        let workflows = (0..MAX_SPLITS).map(|at| (named(&at.to_string()), SplitBy::Off)).collect();
        let mut splits = Splits { file: folder.path().join("splits.json"), workflows };
        assert!(splits.set(&named("new"), Some(SplitBy::Role)).is_err());
        splits.set(&named("7"), Some(SplitBy::Role)).unwrap();
        assert_eq!(splits.workflows.len(), MAX_SPLITS);
    }
}
