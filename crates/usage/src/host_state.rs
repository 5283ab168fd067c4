//! The receiving end of a stream: one agent's totals, and its last report.
//!
//! Applying a report hashes no name and allocates next to nothing. All else is worked out on demand.

use foldhash::{HashMap, HashSet};
use tenantry_api::v1::{Series, UsageChanges, UsageReport};
use tenantry_model::{CpuSet, Label, Levels, Stat, Usage, Workflow};

use crate::{Interner, RowKey, Rows};

/// Of each kind. An agent's own bounds keep it well below this.
const MAX_SLOTS: usize = 1 << 21;

/// The names that all streams share.
#[derive(Default)]
pub struct Names {
    /// Those that have been reported.
    pub workflows: Interner<Workflow>,
    devices: Interner<Label>,
}

/// A report that does not follow from those before it.
#[derive(Debug, thiserror::Error)]
#[error("a report refers to a slot that it has not named, or has too many")]
pub struct MalformedReport;

/// What one agent has reported on one stream.
#[derive(Clone)]
pub struct HostState {
    /// The agent's host.
    pub host: Label,
    /// The last report, without its series, levels and stats.
    pub report: UsageReport,
    /// As the agent has worked it out.
    pub overload: f64,
    /// Over how long the last report's usage was used.
    pub duration_ms: u64,
    series: Vec<NamedSeries>,
    /// Apart from the names, since each report goes through these.
    totals: Vec<Usage>,
    /// None, for one that only a later version understands.
    stats: Vec<Option<(Workflow, Stat)>>,
    levels: Vec<(Workflow, Option<Levels>)>,
    counts: Vec<u64>,
    recorded: Vec<u64>,
}

#[derive(Clone)]
struct NamedSeries {
    id: u64,
    key: RowKey,
    cpus: CpuSet,
    is_protected: bool,
    is_inseparable: bool,
    is_tenant: bool,
}

/// All that a series has used.
pub struct SeriesTotal<'a> {
    /// Never used twice in an epoch.
    pub id: u64,
    /// Whose it is.
    pub key: &'a RowKey,
    /// Since it began.
    pub total: &'a Usage,
}

/// What one report adds.
#[derive(Default)]
pub struct Delta {
    /// The usage.
    pub rows: Rows,
    /// The CPUs that a workflow may run on, where that is known.
    pub cpus: HashMap<Workflow, CpuSet>,
    /// Those that the agent would not throttle.
    pub protected: HashSet<Workflow>,
    /// Those that only a limit on their parent holds.
    pub inseparable: HashSet<Workflow>,
    /// Those that have worked only inside unmodified servers.
    pub tenants: HashSet<Workflow>,
}

impl Names {
    fn workflow(&mut self, name: &str) -> Workflow {
        self.workflows.parse(name).unwrap_or_else(|_| Workflow::other())
    }
}

impl HostState {
    /// Before the first report.
    pub fn new(host: Label) -> Self {
        let (report, series, totals, stats, levels, counts, recorded) = Default::default();
        Self {
            host,
            report,
            overload: 0.0,
            duration_ms: 0,
            series,
            totals,
            stats,
            levels,
            counts,
            recorded,
        }
    }

    /// Takes the next report. After an error, the stream has to end.
    pub fn apply(
        &mut self,
        changes: UsageChanges,
        names: &mut Names,
    ) -> Result<(), MalformedReport> {
        if changes.is_reset {
            *self = Self::new(self.host.clone());
        }
        for (slot, series) in changes.series {
            self.name_series(slot as usize, &series, names)?;
        }
        let stats = changes.stats.iter();
        self.stats
            .extend(stats.map(|one| Some((names.workflow(&one.workflow), one.parse_stat()?))));
        self.levels.extend(changes.level_workflows.iter().map(|name| (names.workflow(name), None)));
        if self.series.len().max(self.stats.len()).max(self.levels.len()) > MAX_SLOTS {
            return Err(MalformedReport);
        }

        for (slot, added) in read_counts(&changes.counts) {
            *self.totals.get_mut(slot).ok_or(MalformedReport)? += &added;
        }
        for change in changes.levels {
            let (_, levels) = self.levels.get_mut(change.slot as usize).ok_or(MalformedReport)?;
            *levels = change.level.map(|level| level.levels());
        }
        (self.report, self.overload) = (changes.report.unwrap_or_default(), changes.overload);
        (self.counts, self.recorded) = (changes.counts, changes.recorded);
        self.duration_ms = changes.duration_ms;
        Ok(())
    }

    fn name_series(
        &mut self,
        slot: usize,
        series: &Series,
        names: &mut Names,
    ) -> Result<(), MalformedReport> {
        let Series { id, is_protected, is_inseparable, is_tenant, .. } = *series;
        let key = RowKey {
            workflow: names.workflow(&series.workflow),
            host: self.host.clone(),
            device: series.device.as_ref().and_then(|name| names.devices.parse(name).ok()),
        };
        let cpus = CpuSet::from_words(&series.cpus);
        let named = NamedSeries { id, key, cpus, is_protected, is_inseparable, is_tenant };
        if slot == self.series.len() {
            self.series.push(named);
            self.totals.push(Usage::from_words(&series.usage));
        } else {
            *self.series.get_mut(slot).ok_or(MalformedReport)? = named;
        }
        Ok(())
    }

    /// Whether the last report tells of the present. The first of a stream may have only totals.
    pub fn has_rates(&self) -> bool {
        self.duration_ms > 0 && self.report.age_ms == 0
    }

    /// Zero usage of every resource that the host measures.
    pub fn zero(&self) -> Usage {
        Usage::from_words(&self.report.zero_usage)
    }

    /// Those of series that have ended are among them until the slots are reset.
    pub fn totals(&self) -> impl ExactSizeIterator<Item = SeriesTotal<'_>> {
        let both = self.series.iter().zip(&self.totals);
        both.map(|(series, total)| SeriesTotal { id: series.id, key: &series.key, total })
    }

    /// What the last report added to each series. A row may come twice.
    pub fn added(&self) -> impl Iterator<Item = (&RowKey, Usage)> {
        self.added_to_series().map(|(series, added)| (&series.key, added))
    }

    fn added_to_series(&self) -> impl Iterator<Item = (&NamedSeries, Usage)> {
        read_counts(&self.counts).filter_map(|(slot, added)| Some((self.series.get(slot)?, added)))
    }

    /// Of the workflows that have processes.
    pub fn levels(&self) -> impl Iterator<Item = (&Workflow, &Levels)> {
        self.levels.iter().filter_map(|(workflow, levels)| Some((workflow, levels.as_ref()?)))
    }

    /// What daemons and the response-time probe counted in the last `recorded_ms`.
    pub fn stats(&self) -> impl Iterator<Item = (&Workflow, &Stat, u64)> {
        self.recorded.as_chunks().0.iter().filter_map(|[slot, count]| {
            let (workflow, stat) = self.stats.get(*slot as usize)?.as_ref()?;
            Some((workflow, stat, *count))
        })
    }

    /// The last report by workflow.
    pub fn delta(&self) -> Delta {
        let mut delta = Delta { rows: Rows::with_capacity(self.series.len()), ..Delta::default() };
        for (series, added) in self.added_to_series() {
            let workflow = || series.key.workflow.clone();
            delta.cpus.extend((!series.cpus.is_any()).then(|| (workflow(), series.cpus.clone())));
            delta.protected.extend(series.is_protected.then(workflow));
            delta.inseparable.extend(series.is_inseparable.then(workflow));
            delta.tenants.extend(series.is_tenant.then(workflow));
            delta.rows.add(&series.key, &added);
        }
        if !delta.tenants.is_empty() {
            let in_cgroups = self.added_to_series().filter(|(series, _)| !series.is_tenant);
            let in_cgroups = in_cgroups.map(|(series, _)| &series.key.workflow);
            let running = self.levels().map(|(workflow, _)| workflow);
            in_cgroups.chain(running).for_each(|workflow| _ = delta.tenants.remove(workflow));
        }
        delta
    }
}

fn read_counts(counts: &[u64]) -> impl Iterator<Item = (usize, Usage)> {
    let mut words = counts.iter();
    std::iter::from_fn(move || Some((*words.next()? as usize, Usage::read_sparse(&mut words)?)))
}
