//! When each host's agents have run, so that an answer can name the hosts that it lacks.

use std::collections::BTreeMap;
use std::path::Path;

use tenantry_model::Label;
use tenantry_service::{json_file, set_aside};
use tenantry_usage::{Span, UnixMs};

const FORMAT: u32 = 1;
const MAX_HOSTS: usize = 50_000;
/// Past this, the shortest pause between two runs is forgotten.
const MAX_RUNS_PER_HOST: usize = 32;
/// A host is forgotten once another has reported this much later.
const RETENTION_MS: u64 = 400 * 86_400_000;

/// Each host has at least one run. They are in order, and apart.
#[derive(Clone, Default)]
pub struct HostLog(BTreeMap<Label, Vec<Span>>);

impl HostLog {
    /// A file that cannot be read is set aside, since the totals do not depend on it.
    pub fn load(file: &Path) -> Self {
        let mut log = Self::default();
        match json_file::load::<BTreeMap<Label, Vec<(UnixMs, UnixMs)>>>(file, FORMAT) {
            Ok(hosts) => hosts.iter().for_each(|(host, runs)| {
                runs.iter().for_each(|&(start, end)| log.add(host, Span { start, end }));
            }),
            Err(_) if !file.exists() => {}
            Err(why) => {
                tracing::error!(
                    "{why:#}. Hosts that have left before now will not be listed as missing"
                );
                set_aside(file, "damaged").ok();
            }
        }
        log
    }

    pub fn save(&self, file: &Path) -> anyhow::Result<()> {
        let pairs = |runs: &[Span]| Vec::from_iter(runs.iter().map(|run| (run.start, run.end)));
        let hosts: BTreeMap<_, _> =
            self.iter().map(|(host, runs)| (host.as_str(), pairs(runs))).collect();
        json_file::save(file, FORMAT, &hosts)
    }

    pub fn add(&mut self, host: &Label, mut run: Span) {
        let runs = self.0.entry(host.clone()).or_default();
        runs.retain(|other| {
            let is_apart = other.end + Span::MIN_GAP_MS < run.start
                || run.end + Span::MIN_GAP_MS < other.start;
            run = if is_apart { run } else { run.hull(*other) };
            is_apart
        });
        runs.insert(runs.partition_point(|other| *other < run), run);
        if runs.len() > MAX_RUNS_PER_HOST
            && let Some(at) =
                (1..runs.len()).min_by_key(|at| runs[*at].start.saturating_sub(runs[at - 1].end))
        {
            runs[at - 1].end = runs.remove(at).end;
        }
    }

    /// Forgets the hosts that have left longest ago.
    pub fn prune(&mut self) {
        let mut ends = Vec::from_iter(self.iter().map(|(_, runs)| last_seen(runs)));
        ends.sort_unstable_by(|a, b| b.cmp(a));
        let oldest = ends.first().map_or(0, |latest| latest.saturating_sub(RETENTION_MS));
        let oldest = ends.get(MAX_HOSTS).map_or(oldest, |end| oldest.max(end + 1));
        self.0.retain(|_, runs| last_seen(runs) >= oldest);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Label, &[Span])> {
        self.0.iter().map(|(host, runs)| (host, &runs[..]))
    }
}

pub fn last_seen(runs: &[Span]) -> UnixMs {
    runs.last().map_or(0, |run| run.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_grows_and_a_pause_outlasts_a_restart() {
        let (mut log, host) = (HostLog::default(), "a1".parse().unwrap());
        let span = |(start, end): (u64, u64)| Span { start: 1000 * start, end: 1000 * end };
        [(50, 60), (10, 11), (10, 20), (61, 70)]
            .into_iter()
            .for_each(|run| log.add(&host, span(run)));
        let folder = tempfile::tempdir().unwrap();
        log.save(&folder.path().join("hosts")).unwrap();
        assert_eq!(
            HostLog::load(&folder.path().join("hosts")).0[&host],
            [(10, 20), (50, 70)].map(span)
        );
    }
}
