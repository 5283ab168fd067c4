//! Groups usage rows as a query asks.

use std::borrow::Borrow;

use foldhash::HashMap;
use tenantry_api::v1::{ActivityRow, UsageRow};
use tenantry_model::{Label, Levels, Resource, Usage, Workflow};

use crate::{RowKey, Rows};

/// How finely rows are broken down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// A row for each workflow.
    Workflow,
    /// And for each host.
    Host,
    /// And for each resource.
    Resource,
}

/// Which rows to show, and how finely.
#[derive(Clone)]
pub struct View {
    /// The workflow whose children are shown. Without it, the top level is.
    pub parent: Option<Workflow>,
    /// How finely.
    pub detail: Detail,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Group {
    workflow: Workflow,
    host: Option<Label>,
    resource: Option<String>,
}

impl View {
    /// A row for each top-level workflow.
    pub const TOP_LEVEL: Self = Self::of(None);

    /// A row for each child of `parent`, and one for its own use.
    pub const fn of(parent: Option<Workflow>) -> Self {
        Self { parent, detail: Detail::Workflow }
    }

    /// The rows of `usage`.
    pub fn usage(
        &self,
        rows: &Rows,
        levels: impl Iterator<Item = (RowKey, Levels)>,
    ) -> Vec<UsageRow> {
        let row = |(group, (usage, levels)): (Group, _)| UsageRow {
            name: group.workflow.to_string(),
            host: group.host.map(|host| host.to_string()),
            resource: group.resource,
            ..UsageRow::new(&usage, &levels)
        };
        self.group(rows.iter(), levels).into_iter().map(row).collect()
    }

    /// The rows of `top`, from usage a second.
    pub fn activity(
        &self,
        rates: impl Iterator<Item = (RowKey, Usage)>,
        levels: impl Iterator<Item = (RowKey, Levels)>,
    ) -> Vec<ActivityRow> {
        let row = |(group, (usage, levels)): (Group, _)| ActivityRow {
            name: group.workflow.to_string(),
            host: group.host.map(|host| host.to_string()),
            resource: group.resource,
            ..ActivityRow::new(&usage, &levels)
        };
        self.group(rates, levels).into_iter().map(row).collect()
    }

    fn group(
        &self,
        rows: impl Iterator<Item = (impl Borrow<RowKey>, impl Borrow<Usage>)>,
        levels: impl Iterator<Item = (RowKey, Levels)>,
    ) -> Vec<(Group, (Usage, Levels))> {
        let mut groups: HashMap<Group, (Usage, Levels)> = HashMap::default();
        for (key, usage) in rows {
            let (key, usage) = (key.borrow(), usage.borrow());
            let mut add = |resource, part: &Usage| {
                if let Some(group) = self.group_of(key, resource) {
                    groups.entry(group).or_default().0 += part;
                }
            };
            match self.detail {
                Detail::Resource => by_resource(key, usage).for_each(|(at, it)| add(Some(at), &it)),
                _ => add(None, usage),
            }
        }
        for (key, levels) in levels {
            if let Some((_, total)) =
                self.group_of(&key, None).and_then(|group| groups.get_mut(&group))
            {
                *total += &levels;
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        groups
    }

    fn group_of(&self, key: &RowKey, resource: Option<String>) -> Option<Group> {
        let host = (self.detail != Detail::Workflow).then(|| key.host.clone());
        Some(Group { workflow: self.row_of(&key.workflow)?, host, resource })
    }

    /// The row in which a workflow is shown, if it is.
    pub fn row_of(&self, workflow: &Workflow) -> Option<Workflow> {
        let depth = match &self.parent {
            Some(parent) => parent.covers(workflow).then(|| parent.parts().count() + 1)?,
            None => 1,
        };
        Some(workflow.truncated(depth))
    }
}

fn by_resource(key: &RowKey, usage: &Usage) -> impl Iterator<Item = (String, Usage)> {
    let name = |resource: Resource| match &key.device {
        Some(device) => format!("{}:{device}", resource.name()),
        None => resource.name().to_owned(),
    };
    let used = Resource::ALL.into_iter().filter(|resource| !usage.of(*resource).is_zero());
    used.map(move |resource| (name(resource), usage.of(resource)))
}

#[cfg(test)]
mod tests {
    use tenantry_model::Counter;

    use super::*;
    use crate::rows::examples::*;

    fn shown(workflow: Option<&str>, detail: Detail) -> Vec<String> {
        let mut rows = Rows::default();
        for (name, host, seconds) in
            [("etl", "a", 1), ("etl/x", "a", 2), ("etl/x/1", "b", 4), ("etl2", "a", 8)]
        {
            rows.add(&key(name, host), &cpu(seconds * 1_000_000_000));
        }
        let read = Usage::from_iter([(Counter::DiskReads, 1)]);
        rows.add(&RowKey { device: "sda".parse().ok(), ..key("etl2", "a") }, &read);

        let view = View { parent: workflow.map(Workflow::sanitized), detail };
        let line = |row: UsageRow| {
            let cells =
                [Some(row.name), row.host, row.resource, row.cpu_seconds.map(|s| s.to_string())];
            cells.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        view.usage(&rows, [].into_iter()).into_iter().map(line).collect()
    }

    #[test]
    fn top_level_rows_include_their_children() {
        assert_eq!(shown(None, Detail::Workflow), ["etl 7", "etl2 8"]);
        assert_eq!(shown(None, Detail::Host), ["etl a 3", "etl b 4", "etl2 a 8"]);
    }

    #[test]
    fn a_workflow_opens_into_its_own_use_and_its_children() {
        assert_eq!(shown(Some("etl"), Detail::Workflow), ["etl 1", "etl/x 6"]);
    }

    #[test]
    fn each_device_is_a_resource() {
        assert_eq!(shown(Some("etl2"), Detail::Resource), ["etl2 a cpu 8", "etl2 a disk:sda"]);
    }
}
