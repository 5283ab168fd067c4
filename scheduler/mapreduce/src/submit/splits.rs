//! Listing a job's input, cutting it into splits, and sampling its keys.

use anyhow::{Result, ensure};
use tenantry_yarn::Session;
use tenantry_yarn::store::{Store, Url};

use super::options::paths;
use crate::format::{BOUNDARIES, TotalOrder};
use crate::settings::MAX_TASKS;
use crate::{Input, InputFile, Plan, Settings, Split};

const UBER_MAPS: usize = 9;
/// For input that is made up.
const DEFAULT_BLOCK_SIZE: u64 = 128 << 20;
const SAMPLED_SPLITS: usize = 10;
const SAMPLED_KEYS: usize = 100_000;

pub struct InputSplits {
    pub splits: Vec<Split>,
    block_size: u64,
}

impl InputSplits {
    pub fn of(
        inputs: &[String],
        session: &Session,
        store: &Store,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<Self> {
        ensure!(!inputs.is_empty() || !plan.needs_input, "name the job's input with -input");
        // As in Hadoop. So one job's output, with its _SUCCESS, can be the next one's input.
        let is_data = |url: &Url| !url.name().starts_with(['_', '.']);
        let mut files = Vec::new();
        for typed in inputs.iter().flat_map(|list| paths(list)) {
            let pattern = session.resolve(typed)?;
            let matches: Vec<_> = store
                .glob(&pattern)?
                .into_iter()
                .filter(|it| is_data(&it.url) || it.url == pattern)
                .collect();
            ensure!(!matches.is_empty(), "the input {pattern} does not exist");
            for top in matches {
                let found = store.walk(&top.url, |url| is_data(url) || *url == top.url)?;
                files.extend(
                    found.into_iter().filter(|entry| !entry.is_directory()).map(InputFile::of),
                );
                ensure!(files.len() <= MAX_TASKS as usize, "a job may read {MAX_TASKS} files");
            }
        }
        let splits = plan.input.splits(&files, settings)?;
        ensure!(
            splits.len() <= MAX_TASKS as usize,
            "a job may have {MAX_TASKS} maps; raise mapreduce.input.fileinputformat.split.minsize"
        );
        Ok(Self {
            splits,
            block_size: files
                .iter()
                .map(|file| file.block_size)
                .min()
                .unwrap_or(DEFAULT_BLOCK_SIZE),
        })
    }

    /// Whether containers for its tasks would cost more than they bring.
    pub fn is_small(&self) -> bool {
        self.splits.len() <= UBER_MAPS
            && self.splits.iter().map(|split| split.length).sum::<u64>() < self.block_size
    }

    /// Sets the reducers' ranges from the first keys of a few splits.
    pub fn sample(
        &self,
        store: &Store,
        plan: &Plan,
        reducers: u32,
        settings: &mut Settings,
    ) -> Result<()> {
        let chosen = self.splits.iter().step_by(self.splits.len().div_ceil(SAMPLED_SPLITS).max(1));
        let (mut keys, each) = (Vec::new(), SAMPLED_KEYS / chosen.len().max(1));
        for split in chosen {
            let mut records = plan.input.open(&Input {
                split: split.clone(),
                store: store.clone(),
                fetched: Default::default(),
            })?;
            for _ in 0..each {
                let Some((key, _)) = records.next()? else { break };
                keys.push(key.to_vec());
            }
        }
        settings.set_default(BOUNDARIES, TotalOrder::boundaries(keys, reducers));
        Ok(())
    }
}
