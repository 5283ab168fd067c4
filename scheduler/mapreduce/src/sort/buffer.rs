//! A map's sort buffer. When most of it is full, that part is spilled on another thread while the
//! map fills the rest.

use std::thread::{self, Scope, ScopedJoinHandle};

use anyhow::{Result, ensure};

use super::batch::Batch;
use super::{Disk, Merge, Run, RunWriter, merge_down};
use crate::config::JobConfig;
use crate::format::Sink;
use crate::task::join;
use crate::{Plan, Records};

/// With fewer spills, combining them again is not worth its cost.
const SPILLS_TO_COMBINE: usize = 3;

type Combine<'a> = &'a (dyn Fn(&mut dyn Records, &mut dyn Sink) -> Result<()> + Sync);

/// Sorts all that `produce` puts out into one run, and says how many spills that took.
pub fn sort(
    map: u32,
    (plan, config, disk): (&Plan, &JobConfig, &Disk),
    combine: Option<Combine>,
    produce: impl FnOnce(&mut dyn Sink) -> Result<()>,
) -> Result<(Run, usize)> {
    let spiller = Spiller { map, plan, config, disk, combine };
    let runs = thread::scope(|threads| {
        let batch = Batch::with_room(config.buffer_bytes, plan);
        let mut buffer =
            Buffer { spiller: &spiller, threads, batch, spilling: None, runs: Vec::new() };
        produce(&mut buffer)?;
        buffer.finish()
    })?;
    let spills = runs.len();
    Ok((spiller.merge(runs)?, spills))
}

struct Buffer<'scope, 'env> {
    spiller: &'scope Spiller<'env>,
    threads: &'scope Scope<'scope, 'env>,
    batch: Batch,
    /// With the memory that it holds.
    spilling: Option<(ScopedJoinHandle<'scope, Result<Run>>, usize)>,
    runs: Vec<Run>,
}

impl Sink for Buffer<'_, '_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.batch.repeat(key, value) {
            return Ok(());
        }
        let Spiller { plan, config, .. } = self.spiller;
        let partition = plan.partitioner.partition(key, config.reduces);
        ensure!(
            partition < config.reduces,
            "the partitioner has chosen reducer {partition} of {}",
            config.reduces
        );
        let taken = self.spilling.as_ref().map_or(0, |(_, size)| *size);
        if taken + self.batch.size() + self.batch.cost(key, value) > config.buffer_bytes {
            self.await_spill()?;
        }
        self.batch.push(partition, key, value)?;
        if self.batch.size() as f64 >= config.spill_at * config.buffer_bytes as f64 {
            self.await_spill()?;
            let full =
                std::mem::replace(&mut self.batch, Batch::with_room(config.buffer_bytes, plan));
            let (size, spiller) = (full.size(), self.spiller);
            self.spilling = Some((self.threads.spawn(move || spiller.spill(full)), size));
        }
        Ok(())
    }
}

impl Buffer<'_, '_> {
    fn await_spill(&mut self) -> Result<()> {
        if let Some((thread, _)) = self.spilling.take() {
            self.runs.push(join(thread)?);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Run>> {
        self.await_spill()?;
        if !self.batch.is_empty() || self.runs.is_empty() {
            self.runs.push(self.spiller.spill(self.batch)?);
        }
        Ok(self.runs)
    }
}

struct Spiller<'a> {
    map: u32,
    plan: &'a Plan,
    config: &'a JobConfig,
    disk: &'a Disk<'a>,
    combine: Option<Combine<'a>>,
}

impl Spiller<'_> {
    fn spill(&self, mut batch: Batch) -> Result<Run> {
        batch.sort(self.plan);
        self.write(self.combine, |partition| Ok(batch.partition(partition)))
    }

    fn merge(&self, runs: Vec<Run>) -> Result<Run> {
        let combine = self.combine.filter(|_| runs.len() >= SPILLS_TO_COMBINE);
        let mut runs =
            merge_down(runs, self.config.merge_factor, self.config.reduces, self.plan, self.disk)?;
        if runs.len() == 1 {
            return Ok(runs.remove(0));
        }
        self.write(combine, |partition| {
            let is_filled = runs.iter().any(|run| run.length(partition) > 0);
            is_filled.then(|| Merge::of_runs(self.plan, &runs, partition)).transpose()
        })
    }

    fn write<R: Records>(
        &self,
        combine: Option<Combine>,
        records_of: impl Fn(u32) -> Result<Option<R>>,
    ) -> Result<Run> {
        let mut writer = RunWriter::new(self.disk, self.config.reduces)?;
        for partition in 0..self.config.reduces {
            let mut put = |key: &[u8], value: &[u8]| writer.put(self.map, key, value);
            match (records_of(partition)?, combine) {
                (None, _) => {}
                (Some(mut records), Some(combine)) => combine(&mut records, &mut put)?,
                (Some(mut records), None) => {
                    while let Some((key, value)) = records.next()? {
                        put(key, value)?;
                    }
                }
            }
            writer.end_partition();
        }
        writer.finish()
    }
}
