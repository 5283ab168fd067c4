//! One order out of many.

use anyhow::Result;

use super::{Disk, Run, RunWriter, Source};
use crate::{Plan, Record, Records};

/// Of equal keys, that of the earlier map comes first, and then that of the earlier source.
pub struct Merge<'a> {
    plan: &'a Plan,
    sources: Vec<Source>,
    /// The sources that have a record, as a binary heap. The standard one cannot borrow its order.
    heap: Vec<usize>,
    has_begun: bool,
}

impl<'a> Merge<'a> {
    pub fn new(plan: &'a Plan, mut sources: Vec<Source>) -> Result<Self> {
        let mut heap = Vec::new();
        for (index, source) in sources.iter_mut().enumerate() {
            heap.extend(source.advance()?.then_some(index));
        }
        let mut merge = Self { plan, sources, heap, has_begun: false };
        (0..merge.heap.len() / 2).rev().for_each(|at| merge.sink(at));
        Ok(merge)
    }

    pub fn of_runs(plan: &'a Plan, runs: &[Run], partition: u32) -> Result<Self> {
        let filled = runs.iter().filter(|run| run.length(partition) > 0);
        Self::new(plan, filled.map(|run| run.open(partition)).collect::<Result<_>>()?)
    }

    /// Writes all that is left, as one partition.
    pub fn drain_into(mut self, writer: &mut RunWriter) -> Result<()> {
        while let Some(source) = self.advance()? {
            writer.put(source.map, source.key(), source.value())?;
        }
        writer.end_partition();
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<&Source>> {
        if let (true, Some(&top)) =
            (std::mem::replace(&mut self.has_begun, true), self.heap.first())
        {
            if !self.sources[top].advance()? {
                self.heap.swap_remove(0);
            }
            self.sink(0);
        }
        Ok(self.heap.first().map(|top| &self.sources[*top]))
    }

    fn sink(&mut self, mut at: usize) {
        while 2 * at + 1 < self.heap.len() {
            let (left, right) = (2 * at + 1, 2 * at + 2);
            let child =
                if right < self.heap.len() && self.precedes(right, left) { right } else { left };
            if !self.precedes(child, at) {
                return;
            }
            self.heap.swap(at, child);
            at = child;
        }
    }

    #[inline]
    fn precedes(&self, a: usize, b: usize) -> bool {
        let (a, b) = (self.heap[a], self.heap[b]);
        let (first, second) = (&self.sources[a], &self.sources[b]);
        self.plan
            .compare(first.key(), second.key())
            .then((first.map, a).cmp(&(second.map, b)))
            .is_lt()
    }
}

impl Records for Merge<'_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.advance()?.map(|source| (source.key(), source.value())))
    }
}

pub fn merge_runs(runs: &[Run], partitions: u32, plan: &Plan, disk: &Disk) -> Result<Run> {
    let mut writer = RunWriter::new(disk, partitions)?;
    for partition in 0..partitions {
        Merge::of_runs(plan, runs, partition)?.drain_into(&mut writer)?;
    }
    writer.finish()
}

/// Merges neighbours until at most `width` runs are left, and no more of them than that takes.
pub fn narrow(
    mut runs: Vec<Run>,
    width: usize,
    partitions: u32,
    plan: &Plan,
    disk: &Disk,
) -> Result<Vec<Run>> {
    let mut at = 0;
    while runs.len() > width {
        let count = width.min(runs.len() - width + 1);
        at = if at + count > runs.len() { 0 } else { at };
        let merged = merge_runs(&runs[at..at + count], partitions, plan, disk)?;
        runs.splice(at..at + count, [merged]);
        at += 1;
    }
    Ok(runs)
}
