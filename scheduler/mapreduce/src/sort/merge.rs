//! A k-way merge of sorted runs.

use anyhow::Result;

use super::{Disk, Run, RunWriter, Source, prefix};
use crate::{Plan, Record, Records};

/// The rank of a source that has no more records.
const ENDED: u128 = u128::MAX;

/// Of equal keys, that of the earlier map comes first, and then that of the earlier source.
pub struct Merge<'a> {
    plan: &'a Plan,
    sources: Vec<Source>,
    /// For each source, a number that settles most comparisons: the prefix of its key.
    ranks: Vec<u128>,
    /// A tournament: the winner, and then the loser of each match, laid out as a binary heap. The
    /// sources are its leaves. So the next record takes one comparison on each level.
    tree: Vec<usize>,
    has_begun: bool,
}

impl<'a> Merge<'a> {
    pub fn new(plan: &'a Plan, sources: Vec<Source>) -> Result<Self> {
        let count = sources.len();
        let (ranks, tree) = (vec![ENDED; count], vec![0; count]);
        let mut merge = Self { plan, sources, ranks, tree, has_begun: false };
        (0..count).try_for_each(|source| merge.step(source))?;
        if count > 0 {
            merge.tree[0] = merge.play(1);
        }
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
        let Some(mut winner) = self.tree.first().copied() else { return Ok(None) };
        if std::mem::replace(&mut self.has_begun, true) && self.ranks[winner] != ENDED {
            self.step(winner)?;
            let mut at = (self.tree.len() + winner) / 2;
            while at > 0 {
                [winner, self.tree[at]] = self.in_order(winner, self.tree[at]);
                at /= 2;
            }
            self.tree[0] = winner;
        }
        Ok((self.ranks[winner] != ENDED).then(|| &self.sources[winner]))
    }

    /// Moves a source to its next record.
    #[inline]
    fn step(&mut self, source: usize) -> Result<()> {
        self.ranks[source] = match (self.sources[source].advance()?, &self.plan.sort) {
            (false, _) => ENDED,
            (true, None) => prefix::of(self.sources[source].key()),
            (true, Some(_)) => 0,
        };
        Ok(())
    }

    /// Plays all matches from one down, and returns its winner.
    fn play(&mut self, at: usize) -> usize {
        at.checked_sub(self.tree.len()).unwrap_or_else(|| {
            let (left, right) = (self.play(2 * at), self.play(2 * at + 1));
            let [winner, loser] = self.in_order(left, right);
            self.tree[at] = loser;
            winner
        })
    }

    #[inline]
    fn in_order(&self, a: usize, b: usize) -> [usize; 2] {
        let is_first = if self.ranks[a] != self.ranks[b] || self.ranks[a] == ENDED {
            self.ranks[a] < self.ranks[b]
        } else {
            let (first, second) = (&self.sources[a], &self.sources[b]);
            let by_key = self.plan.compare(first.key(), second.key());
            by_key.then((first.map, a).cmp(&(second.map, b))).is_lt()
        };
        std::hint::select_unpredictable(is_first, [a, b], [b, a])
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
pub fn merge_down(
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
