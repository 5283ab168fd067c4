//! Each resource's slowdown, and who waited behind whom there.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tenantry_api::v1::{ResourceRow, ResourceUser};
use tenantry_model::{Label, Workflow};
use tenantry_usage::View;
use tenantry_usage::busiest::culprits_of;
use tenantry_usage::host_sample::threshold_of;

use super::renaming;
use crate::store::Reader;
use crate::tables::{BLAME, WAITS};

/// The slowdown counts all workflows, and the rows are those of the view.
pub fn rows(reader: &mut Reader, view: &View, host: &Label) -> anyhow::Result<Vec<ResourceRow>> {
    let name_of = |name: &Workflow| view.row_of(name).unwrap_or_else(|| name.truncated(1));
    let waits = reader.grouped(&WAITS, &renaming(|name| Some(name_of(name))))?;
    let blame = reader.grouped(&BLAME, &renaming(|name| view.row_of(name)))?;
    let mut behind: HashMap<(&str, &str), BTreeMap<Workflow, f64>> = HashMap::default();
    for row in blame.rows() {
        let [waiter, resource, culprit] = row.texts();
        let culprits = behind.entry((waiter, resource)).or_default();
        *culprits.entry(name_of(&culprit.parse()?)).or_default() += row.values[0] / 1e6;
    }

    // With the wait and the hold of all.
    let mut resources: BTreeMap<&str, (f64, f64, Vec<ResourceUser>)> = BTreeMap::new();
    for row in waits.rows() {
        let ([name, resource], [operations, times @ ..]) = (row.texts(), row.values::<5>());
        let [hold, wait, load, at_limit] = times.map(|microseconds| microseconds / 1e6);
        let (workflow, (all_wait, all_hold, users)) =
            (name.parse()?, resources.entry(resource).or_default());
        if workflow != Workflow::unwatched() {
            (*all_wait, *all_hold) = (*all_wait + wait, *all_hold + hold);
        }
        users.extend(view.row_of(&workflow).map(|_| ResourceUser {
            name: name.into(),
            operations: operations.round() as u64,
            wait_seconds: wait,
            hold_seconds: hold,
            load_seconds: load,
            wait_at_limit_seconds: at_limit,
            behind: culprits_of(
                wait - at_limit,
                behind.remove(&(name, resource)).unwrap_or_default(),
            ),
        }));
    }
    let row = |(name, (wait, hold, mut workflows)): (&str, (f64, f64, Vec<ResourceUser>))| {
        workflows.sort_by(|a, b| b.load_seconds.total_cmp(&a.load_seconds));
        (!workflows.is_empty()).then(|| ResourceRow {
            name: name.into(),
            host: host.to_string(),
            slowdown: (hold > 0.0).then(|| 1.0 + wait / hold),
            threshold: threshold_of(name),
            workflows,
        })
    };
    Ok(resources.into_iter().filter_map(row).collect())
}
