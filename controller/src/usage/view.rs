//! Groups usage rows as a query asks.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use tenantry_api::v1::{ActivityReply, ActivityRow, UsageReply, UsageRow};
use tenantry_model::{Label, Levels, Resource, Usage, Workflow};
use tonic::Status;

use super::Live;
use super::rows::{RowKey, Rows};
use crate::validate::{invalid, optional};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Workflow,
    Host,
    Resource,
}

/// Which rows to show, and how finely.
pub struct View {
    parent: Option<Workflow>,
    detail: Detail,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    workflow: Workflow,
    host: Option<Label>,
    resource: Option<String>,
}

impl View {
    pub const TOP_LEVEL: Self = Self { parent: None, detail: Detail::Workflow };

    pub fn new(workflow: &Option<String>, by: &Option<String>) -> Result<Self, Status> {
        let detail = match by.as_deref() {
            None => Detail::Workflow,
            Some("host") => Detail::Host,
            Some("resource") => Detail::Resource,
            Some(_) => return Err(invalid("by", "must be host or resource")),
        };
        Ok(Self { parent: optional("workflow", workflow)?, detail })
    }

    pub fn usage<'a>(
        &self,
        rows: &Rows,
        levels: impl Iterator<Item = &'a (RowKey, Levels)>,
    ) -> UsageReply {
        let row = |(group, (usage, levels)): (Group, _)| UsageRow {
            name: group.workflow.to_string(),
            host: group.host.map(|host| host.to_string()),
            resource: group.resource,
            ..UsageRow::new(&usage, &levels)
        };
        UsageReply { workflows: self.group(rows.iter(), levels).into_iter().map(row).collect() }
    }

    pub fn activity(&self, live: &Live) -> ActivityReply {
        let row = |(group, (usage, levels)): (Group, _)| ActivityRow {
            name: group.workflow.to_string(),
            host: group.host.map(|host| host.to_string()),
            resource: group.resource,
            ..ActivityRow::new(&usage, &levels)
        };
        ActivityReply {
            workflows: self.group(live.rates(), live.levels()).into_iter().map(row).collect(),
            bottleneck: live.bottleneck(),
        }
    }

    fn group<'a, 'b>(
        &self,
        rows: impl Iterator<Item = (&'a RowKey, impl Borrow<Usage>)>,
        levels: impl Iterator<Item = &'b (RowKey, Levels)>,
    ) -> BTreeMap<Group, (Usage, Levels)> {
        let mut groups: BTreeMap<Group, (Usage, Levels)> = BTreeMap::new();
        for (key, usage) in rows {
            for (resource, part) in self.parts(key, usage.borrow()) {
                if let Some(group) = self.group_of(key, resource) {
                    groups.entry(group).or_default().0 += &part;
                }
            }
        }
        for (key, levels) in levels {
            if let Some((_, total)) =
                self.group_of(key, None).and_then(|group| groups.get_mut(&group))
            {
                *total += levels;
            }
        }
        groups
    }

    fn parts(&self, key: &RowKey, usage: &Usage) -> Vec<(Option<String>, Usage)> {
        if self.detail != Detail::Resource {
            return vec![(None, *usage)];
        }
        let name = |resource: Resource| match &key.device {
            Some(device) => format!("{}:{device}", resource.name()),
            None => resource.name().to_owned(),
        };
        let used = Resource::ALL.into_iter().filter(|resource| !usage.of(*resource).is_zero());
        used.map(|resource| (Some(name(resource)), usage.of(resource))).collect()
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

#[cfg(test)]
mod tests {
    use tenantry_model::Counter;

    use super::*;
    use crate::usage::rows::examples::*;

    fn shown(workflow: Option<&str>, by: Option<&str>) -> Vec<String> {
        let mut rows = Rows::default();
        for (name, host, seconds) in
            [("etl", "a", 1), ("etl/x", "a", 2), ("etl/x/1", "b", 4), ("etl2", "a", 8)]
        {
            rows.add(&key(name, host), &cpu(seconds * 1_000_000_000));
        }
        let read = Usage::from_iter([(Counter::DiskReads, 1)]);
        rows.add(&RowKey { device: "sda".parse().ok(), ..key("etl2", "a") }, &read);

        let view = View::new(&workflow.map(Into::into), &by.map(Into::into)).unwrap();
        let line = |row: UsageRow| {
            let cells =
                [Some(row.name), row.host, row.resource, row.cpu_seconds.map(|s| s.to_string())];
            cells.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        view.usage(&rows, [].iter()).workflows.into_iter().map(line).collect()
    }

    #[test]
    fn top_level_rows_include_their_children() {
        assert_eq!(shown(None, None), ["etl 7", "etl2 8"]);
        assert_eq!(shown(None, Some("host")), ["etl a 3", "etl b 4", "etl2 a 8"]);
    }

    #[test]
    fn a_workflow_opens_into_its_own_use_and_its_children() {
        assert_eq!(shown(Some("etl"), None), ["etl 1", "etl/x 6"]);
    }

    #[test]
    fn each_device_is_a_resource() {
        assert_eq!(shown(Some("etl2"), Some("resource")), ["etl2 a cpu 8", "etl2 a disk:sda"]);
    }
}
