//! Running totals by workflow and device, in bounded number.

use foldhash::HashMap;
use tenantry_api::v1;
use tenantry_model::{CpuSet, Label, Usage, Workflow};

/// While this many are in use, newcomers count as `other`, unless their cgroup still exists.
const MAX_SERIES: usize = 8192;
/// The bound for those whose cgroup does. So a burst of short-lived cgroups keeps none of them out.
const MAX_SERIES_WITH_LIVE: usize = 3 * MAX_SERIES;
/// A series ends once the controller has stored it as unchanged for this long.
const END_AFTER_MS: u64 = 5000;

#[derive(Default)]
pub struct Total {
    id: u64,
    usage: Usage,
    changed_ms: u64,
    /// The CPUs that it has been allowed since the last report.
    pub cpus: CpuSet,
    pub is_protected: bool,
    pub is_inseparable: bool,
    pub is_tenant: bool,
}

#[derive(Default)]
pub struct Series {
    totals: HashMap<(Workflow, Option<Label>), Total>,
    last_id: u64,
}

impl Series {
    /// A second table, whose IDs never meet those of the default one.
    pub fn with_separate_ids() -> Self {
        Self { last_id: 1 << 48, ..Self::default() }
    }

    pub fn add(
        &mut self,
        workflow: Workflow,
        device: Option<Label>,
        is_live: bool,
        usage: &Usage,
        elapsed_ms: u64,
    ) -> &mut Total {
        let mut key = (workflow, device);
        let bound = if is_live { MAX_SERIES_WITH_LIVE } else { MAX_SERIES };
        if self.totals.len() >= bound && !self.totals.contains_key(&key) {
            key = (Workflow::other(), None);
        }
        let total = self.totals.entry(key).or_insert_with(|| {
            self.last_id += 1;
            Total { id: self.last_id, ..Total::default() }
        });
        total.usage += usage;
        total.changed_ms = elapsed_ms;
        total
    }

    pub fn retire(&mut self, stored_ms: u64) {
        self.totals.retain(|_, total| total.changed_ms + END_AFTER_MS > stored_ms);
    }

    pub fn totals(&mut self) -> Vec<v1::Series> {
        let describe =
            |((workflow, device), total): (&(Workflow, Option<Label>), &mut Total)| v1::Series {
                id: total.id,
                workflow: workflow.as_str().into(),
                device: device.as_ref().map(|device| device.as_str().into()),
                usage: total.usage.to_words(),
                cpus: std::mem::take(&mut total.cpus).words().to_vec(),
                is_protected: total.is_protected,
                is_inseparable: total.is_inseparable,
                is_tenant: total.is_tenant,
            };
        self.totals.iter_mut().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::Counter::CpuTime;

    use super::*;

    fn one_nanosecond() -> Usage {
        Usage::from_iter([(CpuTime, 1)])
    }

    #[test]
    fn overflow_is_counted_in_other_and_keeps_no_live_cgroup_out() {
        let mut series = Series::default();
        (0..10_000).for_each(|job| {
            series.add(Workflow::sanitized(&job.to_string()), None, false, &one_nanosecond(), 1);
        });
        let totals = series.totals();
        let other = totals.iter().find(|series| series.workflow == "other").unwrap();
        assert_eq!(totals.len(), MAX_SERIES + 1);
        assert_eq!(Usage::from_words(&other.usage).get(CpuTime), Some(10_000 - MAX_SERIES as u64));
        series.add(Workflow::sanitized("web"), None, true, &one_nanosecond(), 1);
        assert!(series.totals().iter().any(|series| series.workflow == "web"));
    }

    #[test]
    fn a_series_ends_only_once_stored_and_comes_back_under_a_new_id() {
        let mut series = Series::default();
        series.add(Workflow::sanitized("etl"), None, true, &one_nanosecond(), 1000);
        series.retire(0);
        assert_eq!(series.totals()[0].id, 1);
        series.retire(1000 + END_AFTER_MS);
        series.add(Workflow::sanitized("etl"), None, true, &one_nanosecond(), 9000);
        assert_eq!(
            (series.totals()[0].id, &series.totals()[0].usage),
            (2, &one_nanosecond().to_words())
        );
    }
}
