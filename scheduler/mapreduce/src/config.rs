//! The settings that the engine itself goes by, parsed and checked.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tenantry_hdfs::client::Layout;
use tenantry_yarn::Resources;
use tenantry_yarn::store::DEFAULT_UMASK;

use crate::Settings;
use crate::settings::REDUCES;

const UMASK: &str = "fs.permissions.umask-mode";

/// The submitter makes one too, so a bad setting is found before the job is submitted.
#[derive(Clone, Debug)]
pub struct JobConfig {
    pub reduces: u32,
    pub map: TaskConfig,
    pub reduce: TaskConfig,
    /// For a map's sort, and for a reducer's fetched data.
    pub buffer_bytes: usize,
    pub spill_at: f64,
    pub merge_factor: usize,
    pub fetchers: usize,
    /// The part of the maps that must be done before reducers start.
    pub slow_start: f64,
    pub timeout: Option<Duration>,
    pub may_be_uber: bool,
    pub compresses: bool,
    /// Of the output's files.
    pub layout: Layout,
    pub umask: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct TaskConfig {
    pub resources: Resources,
    pub max_attempts: u32,
    pub speculates: bool,
}

impl JobConfig {
    pub fn of(settings: &Settings) -> Result<Self> {
        let task = |kind: &str| {
            let name = |rest: &str| format!("mapreduce.{kind}.{rest}");
            let cores = settings.within(&name("cpu.vcores"), 1, 1..=4096)?;
            let mib = settings.within(&name("memory.mb"), 512_u64, 16..=1 << 30)?;
            anyhow::Ok(TaskConfig {
                resources: Resources { cores, memory_bytes: mib << 20 },
                max_attempts: settings.within(&name("maxattempts"), 4, 1..=100)?,
                speculates: settings.flag(&name("speculative"), true)?,
            })
        };
        let codec = settings.get("mapreduce.output.fileoutputformat.compress.codec");
        let compresses = settings.flag("mapreduce.output.fileoutputformat.compress", false)?;
        ensure!(
            !compresses || codec.is_some_and(|codec| codec.trim().ends_with("GzipCodec")),
            "output can be compressed only with -D mapreduce.output.fileoutputformat.compress.codec=org.apache.hadoop.io.compress.GzipCodec"
        );
        let timeout = Duration::from_millis(settings.parsed("mapreduce.task.timeout", 600_000)?);
        let umask = settings.get(UMASK).map_or(Some(DEFAULT_UMASK), parse_umask);
        let umask =
            umask.with_context(|| format!("write {UMASK} like 077, or like u=rwx,g=,o="))?;
        let layout = Layout {
            mode: Some(0o666 & !umask),
            replication: Some(settings.within("dfs.replication", 0, 0..=512)?).filter(|it| *it > 0),
            block_size: settings.get("dfs.blocksize").map(parse_block_size).transpose()?,
            ..Layout::default()
        };
        Ok(Self {
            reduces: settings.within(REDUCES, 1, 0..=10_000)?,
            map: task("map")?,
            reduce: task("reduce")?,
            buffer_bytes: settings.within("mapreduce.task.io.sort.mb", 100, 1..=2047)? << 20,
            spill_at: settings.within("mapreduce.map.sort.spill.percent", 0.8, 0.05..=1.0)?,
            merge_factor: settings.within("mapreduce.task.io.sort.factor", 100, 2..=500)?,
            fetchers: settings.within("mapreduce.reduce.shuffle.parallelcopies", 5, 1..=100)?,
            slow_start: settings.within(
                "mapreduce.job.reduce.slowstart.completedmaps",
                0.05,
                0.0..=1.0,
            )?,
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            may_be_uber: settings.flag("mapreduce.job.ubertask.enable", true)?,
            compresses,
            layout,
            umask,
        })
    }
}

/// In octal, or as the permissions that it leaves.
fn parse_umask(text: &str) -> Option<u32> {
    let leave = |umask: u32, clause: &str| {
        let (who, letters) = clause.trim().split_once('=')?;
        let bits = |text: &str, known: &[(char, u32)]| {
            text.chars()
                .try_fold(0, |all, letter| Some(all | known.iter().find(|it| it.0 == letter)?.1))
        };
        let who = bits(who, &[('u', 0o700), ('g', 0o070), ('o', 0o007), ('a', 0o777)])?;
        Some((umask | who) & !(who & bits(letters, &[('r', 0o444), ('w', 0o222), ('x', 0o111)])?))
    };
    let octal = u32::from_str_radix(text.trim(), 8).ok().filter(|umask| *umask <= 0o777);
    octal.or_else(|| text.split(',').try_fold(0o777, leave))
}

/// Hadoop's suffixes are powers of 1024.
fn parse_block_size(text: &str) -> Result<u64> {
    let text = text.trim().to_lowercase();
    let power = "kmgt".chars().position(|suffix| text.ends_with(suffix)).map_or(0, |at| at + 1);
    let size = text[..text.len() - power.min(1)].parse::<u64>().ok();
    let size = size.and_then(|size| size.checked_mul(1 << (10 * power)));
    size.filter(|size| *size > 0 && size.is_multiple_of(512))
        .context("dfs.blocksize is a multiple of 512, such as 128m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_umask_and_a_block_size_read_as_in_hadoop() {
        let umasks = ["077", "22", "u=rwx,g=rx,o=", "a=rwx", "8", "u+r"].map(parse_umask);
        assert_eq!(umasks, [Some(0o077), Some(0o022), Some(0o027), Some(0), None, None]);
        let sizes = ["1024", "64M", "1g", "100", "m"].map(|text| parse_block_size(text).ok());
        assert_eq!(sizes, [Some(1024), Some(64 << 20), Some(1 << 30), None, None]);
    }

    #[test]
    fn a_bad_value_is_named() {
        for value in ["many", "-1", "10001"] {
            let mut settings = Settings::default();
            settings.set(REDUCES, value);
            assert!(JobConfig::of(&settings).unwrap_err().to_string().contains(REDUCES));
        }
    }
}
