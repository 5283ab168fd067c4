//! The present: each connected agent's last second, and its workflows' levels.

use std::collections::HashMap;

use tenantry_api::v1::Level;
use tenantry_model::{AnyPoint, Digest, Fact, Label, Levels, Limit, LimitId, Usage, Workflow};

use super::cursor::Gain;
use super::rows::RowKey;
use crate::fleet::AgentId;

#[derive(Default)]
pub struct Live(HashMap<AgentId, Moment>);

struct Moment {
    host: Label,
    rates: Vec<(RowKey, Usage)>,
    levels: Vec<(RowKey, Levels)>,
    /// The rate at which each workflow passes each of the daemons' points.
    passed: Vec<(Workflow, Label, f64)>,
    /// No use of everything that this host measures.
    nothing: Usage,
}

impl Live {
    pub fn update(
        &mut self,
        agent: AgentId,
        host: &Label,
        gain: &Gain,
        levels: &[Level],
        digest: &Digest,
    ) {
        let per_second = 1000.0 / gain.duration_ms as f64;
        let rates = gain.rows.iter().map(|(key, usage)| (key.clone(), usage.scaled(per_second)));
        let levels = levels.iter().filter_map(|level| {
            let key =
                RowKey { workflow: level.workflow.parse().ok()?, host: host.clone(), device: None };
            Some((key, level.levels()))
        });
        let passed = digest.iter().filter_map(|(workflow, fact, amount)| match fact {
            Fact::Passed(point) => {
                Some((workflow.clone(), point.clone(), amount as f64 * per_second))
            }
            _ => None,
        });
        let moment = Moment {
            host: host.clone(),
            rates: rates.collect(),
            levels: levels.collect(),
            passed: passed.collect(),
            nothing: gain.nothing,
        };
        self.0.insert(agent, moment);
    }

    pub fn remove(&mut self, agent: AgentId) {
        self.0.remove(&agent);
    }

    /// Usage a second. A workflow that is there but idle has a row of zeros.
    pub fn rates(&self) -> impl Iterator<Item = (&RowKey, &Usage)> {
        self.0.values().flat_map(|moment| {
            let idle = moment.levels.iter().map(|(key, _)| (key, &moment.nothing));
            moment.rates.iter().map(|(key, usage)| (key, usage)).chain(idle)
        })
    }

    pub fn levels(&self) -> impl Iterator<Item = &(RowKey, Levels)> {
        self.0.values().flat_map(|moment| &moment.levels)
    }

    /// The rate that counts against each limit, for those whose point is measured in their scope.
    pub fn measure<'a>(&self, limits: impl Iterator<Item = &'a Limit>) -> HashMap<LimitId, f64> {
        let mut measured = HashMap::new();
        let mut by_workflow: HashMap<&str, Vec<&Limit>> = HashMap::new();
        for limit in limits {
            by_workflow.entry(limit.workflow.as_str()).or_default().push(limit);
            let mut in_scope = self.0.values().filter(|moment| limit.scope.reaches(&moment.host));
            let point = limit.point.kernel();
            if in_scope
                .any(|host| point.is_none_or(|point| point.share_of(&host.nothing).is_some()))
            {
                measured.insert(limit.id, 0.0);
            }
        }
        let covering = |workflow: &Workflow| -> Vec<&Limit> {
            workflow.lineage().filter_map(|name| by_workflow.get(name)).flatten().copied().collect()
        };
        for Moment { host, passed, .. } in self.0.values() {
            for (workflow, point, rate) in passed {
                for limit in covering(workflow).iter().filter(|limit| limit.scope.reaches(host)) {
                    if matches!(&limit.point, AnyPoint::Daemon(limited) if limited == point) {
                        *measured.entry(limit.id).or_default() += rate;
                    }
                }
            }
        }
        for (key, usage) in self.rates() {
            for limit in covering(&key.workflow) {
                let on_device =
                    limit.scope.device().is_none_or(|only| key.device.as_ref() == Some(only));
                if let Some(rate) = limit.point.kernel().and_then(|point| point.share_of(usage))
                    && limit.scope.reaches(&key.host)
                    && on_device
                {
                    *measured.entry(limit.id).or_default() += rate;
                }
            }
        }
        measured
    }
}
