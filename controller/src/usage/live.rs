//! Current state: each connected agent's last second, and its workflows' levels.

use std::collections::HashMap;
use std::sync::Arc;

use tenantry_api::v1::{Bottleneck, Level};
use tenantry_model::{AnyPoint, Levels, Limit, LimitId, Usage, Workflow};
use tenantry_policy::Sample;

use super::busiest::culprits;
use super::cursor::Delta;
use super::host_sample::HostSample;
use super::rows::{RowKey, Rows};
use crate::fleet::AgentId;

#[derive(Default)]
pub struct Live(HashMap<AgentId, Latest>);

struct Latest {
    last: Arc<HostSample>,
    rows: Arc<Rows>,
    /// Turns those into rates.
    per_second: f64,
    levels: Vec<(RowKey, Levels)>,
    /// Zero usage of every resource that this host measures.
    zero: Usage,
}

impl Live {
    pub fn update(
        &mut self,
        agent: AgentId,
        delta: &Delta,
        levels: &[Level],
        last: Arc<HostSample>,
    ) {
        let per_second = 1000.0 / delta.duration_ms as f64;
        let levels = levels.iter().filter_map(|level| {
            let (workflow, host) = (level.workflow.parse().ok()?, last.sample.host.clone());
            Some((RowKey { workflow, host, device: None }, level.levels()))
        });
        let (rows, levels) = (delta.rows.clone(), levels.collect());
        self.0.insert(agent, Latest { last, rows, per_second, levels, zero: delta.zero });
    }

    /// Each host's last second.
    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.0.values().map(|latest| &latest.last.sample)
    }

    /// The overloaded resource that is furthest above its threshold.
    pub fn bottleneck(&self) -> Option<Bottleneck> {
        let of_hosts =
            self.samples().filter_map(|sample| Some((sample.bottleneck()?, &sample.host)));
        let (resource, host) = of_hosts.max_by(|a, b| a.0.overload().total_cmp(&b.0.overload()))?;
        let users = resource.grouped(|workflow| workflow.truncated(1)).users;
        Some(Bottleneck {
            resource: resource.name.to_string(),
            host: host.to_string(),
            slowdown: resource.slowdown()?,
            workflows: culprits(users.into_iter().map(|user| (user.workflow, user.load))),
        })
    }

    pub fn remove(&mut self, agent: AgentId) {
        self.0.remove(&agent);
    }

    /// Usage a second. A workflow that is there but idle has a row of zeros.
    pub fn rates(&self) -> impl Iterator<Item = (&RowKey, Usage)> {
        self.0.values().flat_map(|latest| {
            let idle = latest.levels.iter().map(|(key, _)| (key, latest.zero));
            latest
                .rows
                .iter()
                .map(|(key, usage)| (key, usage.scaled(latest.per_second)))
                .chain(idle)
        })
    }

    pub fn levels(&self) -> impl Iterator<Item = &(RowKey, Levels)> {
        self.0.values().flat_map(|latest| &latest.levels)
    }

    /// The rate that counts against each limit, for those whose point is measured in their scope.
    pub fn measure<'a>(&self, limits: impl Iterator<Item = &'a Limit>) -> HashMap<LimitId, f64> {
        let mut measured = HashMap::new();
        let mut by_workflow: HashMap<&str, Vec<&Limit>> = HashMap::new();
        for limit in limits {
            by_workflow.entry(limit.workflow.as_str()).or_default().push(limit);
            let mut in_scope =
                self.0.values().filter(|host| limit.scope.has_host(&host.last.sample.host));
            let point = limit.point.kernel();
            if in_scope.any(|host| point.is_none_or(|point| point.share_of(&host.zero).is_some())) {
                measured.insert(limit.id, 0.0);
            }
        }
        let covering = |workflow: &Workflow| -> Vec<&Limit> {
            workflow.lineage().filter_map(|name| by_workflow.get(name)).flatten().copied().collect()
        };
        for Latest { last, .. } in self.0.values() {
            let host = &last.sample.host;
            for ((workflow, point), rate) in &last.passed {
                for limit in covering(workflow).iter().filter(|limit| limit.scope.has_host(host)) {
                    if matches!(&limit.point, AnyPoint::Daemon(limited) if limited == point) {
                        *measured.entry(limit.id).or_default() += rate;
                    }
                }
            }
        }
        for (key, usage) in self.rates() {
            for limit in covering(&key.workflow) {
                if let Some(rate) = limit.point.kernel().and_then(|point| point.share_of(&usage))
                    && limit.scope.has_host(&key.host)
                    && limit.scope.has_device(key.device.as_ref())
                {
                    *measured.entry(limit.id).or_default() += rate;
                }
            }
        }
        measured
    }
}
