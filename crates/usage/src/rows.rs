//! Usage by workflow, host and device: the one shape in which the controller stores it.

use foldhash::{HashMap, HashMapExt};
use tenantry_model::{Label, Usage, Workflow};

/// Past this many rows, new workflows go to `other`. That leaves room for one row a host.
pub const MAX_ROWS: usize = 200_000;

/// Whose usage a row has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowKey {
    /// The workflow.
    pub workflow: Workflow,
    /// The host, or [`Label::all_hosts`].
    pub host: Label,
    /// Given for disk usage, unless a full table lost it.
    pub device: Option<Label>,
}

impl RowKey {
    /// The row that takes this one's usage when there is no room for it.
    pub fn overflow(&self) -> Self {
        Self { workflow: Workflow::other(), host: self.host.clone(), device: None }
    }
}

/// Rows, in bounded number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows(HashMap<RowKey, Usage>);

impl Rows {
    /// With room for so many.
    pub fn with_capacity(rows: usize) -> Self {
        Self(HashMap::with_capacity(rows))
    }

    /// Adds to one row.
    pub fn add(&mut self, key: &RowKey, usage: &Usage) {
        if let Some(total) = self.0.get_mut(key) {
            return *total += usage;
        }
        let key = if self.0.len() < MAX_ROWS { key.clone() } else { key.overflow() };
        *self.0.entry(key).or_default() += usage;
    }

    /// Adds a `part`, from 0 to 1, of each of `rows`.
    pub fn add_part(&mut self, rows: &Self, part: f64) {
        for (key, usage) in rows.iter() {
            self.add(key, &if part < 1.0 { usage.scaled(part) } else { *usage });
        }
    }

    /// The same usage, merged under the keys that `rekey` gives.
    pub fn grouped(&self, rekey: impl Fn(&RowKey) -> RowKey) -> Self {
        let mut groups = Self::default();
        self.iter().for_each(|(key, usage)| groups.add(&rekey(key), usage));
        groups
    }

    /// The rows, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (&RowKey, &Usage)> {
        self.0.iter()
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// For tests.
#[doc(hidden)]
pub mod examples {
    use tenantry_model::Counter;

    use super::*;

    pub fn key(workflow: &str, host: &str) -> RowKey {
        RowKey {
            workflow: workflow.parse().expect("a workflow"),
            host: host.parse().expect("a host"),
            device: None,
        }
    }

    pub fn cpu(nanoseconds: u64) -> Usage {
        Usage::from_iter([(Counter::CpuTime, nanoseconds)])
    }

    pub fn total_cpu(rows: &Rows) -> u64 {
        rows.iter().filter_map(|(_, usage)| usage.get(Counter::CpuTime)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::examples::*;
    use super::*;

    #[test]
    fn a_full_table_keeps_the_total_in_other() {
        let mut rows = Rows::default();
        for job in 0..MAX_ROWS + 50 {
            rows.add(&key(&job.to_string(), "a1"), &cpu(1));
        }
        assert_eq!((rows.0.len(), rows.0[&key("other", "a1")]), (MAX_ROWS + 1, cpu(50)));
        assert_eq!(total_cpu(&rows), MAX_ROWS as u64 + 50);
    }
}
