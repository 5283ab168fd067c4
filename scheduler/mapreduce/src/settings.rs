//! A job's `-D` settings, under Hadoop's names.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub const MAPS: &str = "mapreduce.job.maps";
pub const REDUCES: &str = "mapreduce.job.reduces";
pub const MAX_TASKS: u32 = 100_000;
/// The names of the variables from `-cmdenv`, which no setting replaces.
pub const CMDENV_NAMES: &str = "tenantry.cmdenv.names";

/// Hadoop's old names, which scripts still use, and the new ones.
const RENAMED: [(&str, &str); 43] = [
    ("dfs.block.size", "dfs.blocksize"),
    ("dfs.umaskmode", "fs.permissions.umask-mode"),
    ("fs.default.name", "fs.defaultFS"),
    ("io.sort.factor", "mapreduce.task.io.sort.factor"),
    ("io.sort.mb", "mapreduce.task.io.sort.mb"),
    ("io.sort.spill.percent", "mapreduce.map.sort.spill.percent"),
    ("map.output.key.field.separator", "mapreduce.map.output.key.field.separator"),
    ("mapred.cache.archives", "mapreduce.job.cache.archives"),
    ("mapred.cache.files", "mapreduce.job.cache.files"),
    ("mapred.input.dir", "mapreduce.input.fileinputformat.inputdir"),
    ("mapred.input.pathFilter.class", "mapreduce.input.pathFilter.class"),
    ("mapred.job.map.memory.mb", "mapreduce.map.memory.mb"),
    ("mapred.job.name", "mapreduce.job.name"),
    ("mapred.job.queue.name", "mapreduce.job.queuename"),
    ("mapred.job.reduce.memory.mb", "mapreduce.reduce.memory.mb"),
    ("mapred.lazy.output.format", "mapreduce.output.lazyoutputformat.outputformat"),
    ("mapred.linerecordreader.maxlength", "mapreduce.input.linerecordreader.line.maxlength"),
    ("mapred.map.child.env", "mapreduce.map.env"),
    ("mapred.map.max.attempts", "mapreduce.map.maxattempts"),
    ("mapred.map.tasks", MAPS),
    ("mapred.map.tasks.speculative.execution", "mapreduce.map.speculative"),
    ("mapred.mapoutput.key.class", "mapreduce.map.output.key.class"),
    ("mapred.mapoutput.value.class", "mapreduce.map.output.value.class"),
    ("mapred.max.map.failures.percent", "mapreduce.map.failures.maxpercent"),
    ("mapred.max.reduce.failures.percent", "mapreduce.reduce.failures.maxpercent"),
    ("mapred.min.split.size", "mapreduce.input.fileinputformat.split.minsize"),
    ("mapred.output.compress", "mapreduce.output.fileoutputformat.compress"),
    ("mapred.output.compression.codec", "mapreduce.output.fileoutputformat.compress.codec"),
    ("mapred.output.key.class", "mapreduce.job.output.key.class"),
    ("mapred.output.key.comparator.class", "mapreduce.job.output.key.comparator.class"),
    ("mapred.output.value.class", "mapreduce.job.output.value.class"),
    ("mapred.output.value.groupfn.class", "mapreduce.job.output.group.comparator.class"),
    ("mapred.reduce.child.env", "mapreduce.reduce.env"),
    ("mapred.reduce.max.attempts", "mapreduce.reduce.maxattempts"),
    ("mapred.reduce.tasks", REDUCES),
    ("mapred.reduce.tasks.speculative.execution", "mapreduce.reduce.speculative"),
    ("mapred.skip.map.max.skip.records", "mapreduce.map.skip.maxrecords"),
    ("mapred.skip.reduce.max.skip.groups", "mapreduce.reduce.skip.maxgroups"),
    ("mapred.task.timeout", "mapreduce.task.timeout"),
    ("mapred.text.key.comparator.options", "mapreduce.partition.keycomparator.options"),
    ("mapred.text.key.partitioner.options", "mapreduce.partition.keypartitioner.options"),
    ("mapred.textoutputformat.separator", "mapreduce.output.textoutputformat.separator"),
    ("mapred.working.dir", "mapreduce.job.working.dir"),
];

/// What was given with `-D NAME=VALUE`. Every container of the job sees the same.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// A setting as it was typed.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A setting as a number or the like, or else the `default`.
    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str, default: T) -> Result<T> {
        let Some(text) = self.get(name) else { return Ok(default) };
        text.trim().parse().map_err(|why| anyhow::anyhow!("{name} cannot be {text:?}: {why}"))
    }

    pub(crate) fn within<T>(&self, name: &str, default: T, range: RangeInclusive<T>) -> Result<T>
    where
        T: FromStr<Err: Display> + PartialOrd + Display,
    {
        let value = self.parsed(name, default)?;
        ensure!(range.contains(&value), "{name} must be from {} to {}", range.start(), range.end());
        Ok(value)
    }

    /// The items of a setting, between its commas.
    pub(crate) fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        let Some(text) = self.get(name) else { return Ok(default) };
        text.trim()
            .to_lowercase()
            .parse()
            .ok()
            .with_context(|| format!("{name} is true or false, not {text:?}"))
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        let name = RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
        self.0.insert(name.into(), value.to_string());
    }

    pub(crate) fn set_default(&mut self, name: &str, value: impl ToString) {
        self.0.entry(name.into()).or_insert_with(|| value.to_string());
    }

    /// Under the old names too.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let old = RENAMED.iter().filter_map(|(old, new)| Some((*old, self.get(new)?)));
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(old)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::JobConfig;

    #[test]
    fn an_old_name_and_its_new_one_are_the_same_setting() {
        let mut settings = Settings::default();
        settings.set("mapred.reduce.tasks", " 7 ");
        settings.set("mapreduce.map.speculative", "FALSE");
        let config = JobConfig::of(&settings).unwrap();
        assert_eq!((config.reduces, config.map.speculates), (7, false));
    }
}
