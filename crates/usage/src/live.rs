//! The present: each agent's last second, and its workflows' levels.

use std::collections::HashMap;
use std::sync::Arc;

use tenantry_api::v1::{ActivityReply, Bottleneck, UsageReport};
use tenantry_model::{AnyPoint, Label, Levels, Limit, LimitId, Stat, Usage, Workflow};
use tenantry_policy::Sample;

use crate::busiest::culprits;
use crate::{Encoder, HostSample, HostState, Names, RowKey, View};

/// A bottleneck is looked for on this many hosts.
const MAX_SEARCHED_HOSTS: usize = 200;

/// A snapshot, which takes one pointer for each host. Reading it takes time for each row.
#[derive(Clone, Default)]
pub struct Live(Vec<Arc<HostState>>);

impl FromIterator<Arc<HostState>> for Live {
    fn from_iter<I: IntoIterator<Item = Arc<HostState>>>(hosts: I) -> Self {
        Self(hosts.into_iter().filter(|host| host.has_rates()).collect())
    }
}

impl Live {
    /// Whether no host has rates.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each host's last second, the most overloaded first. Each is worked out when it is reached.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let mut hosts: Vec<_> = self.0.iter().collect();
        hosts.sort_by(|a, b| b.overload.total_cmp(&a.overload));
        hosts.into_iter().map(|host| HostSample::new(host, &host.delta(), 0.0).sample)
    }

    /// The overloaded resource that is furthest above its threshold.
    pub fn bottleneck(&self) -> Option<Bottleneck> {
        let samples: Vec<_> = self.samples().take(MAX_SEARCHED_HOSTS).collect();
        let of_hosts = samples.iter().filter_map(|one| Some((one.bottleneck()?, &one.host)));
        let (resource, host) = of_hosts.max_by(|a, b| a.0.overload().total_cmp(&b.0.overload()))?;
        let users = resource.grouped(|workflow| workflow.truncated(1)).users;
        Some(Bottleneck {
            resource: resource.name.to_string(),
            host: host.to_string(),
            slowdown: resource.slowdown()?,
            workflows: culprits(users.into_iter().map(|user| (user.workflow, user.load))),
        })
    }

    /// The rows of `top`.
    pub fn activity(&self, view: &View) -> ActivityReply {
        let workflows = view.activity(self.rates(), self.levels());
        ActivityReply { workflows, bottleneck: self.bottleneck(), period: None }
    }

    /// Usage a second. A workflow that is there but idle has a row of zeros.
    pub fn rates(&self) -> impl Iterator<Item = (RowKey, Usage)> {
        self.0.iter().flat_map(|state| {
            let (per_second, zero) = (1e3 / state.duration_ms as f64, state.zero());
            let busy =
                state.added().map(move |(key, added)| (key.clone(), added.scaled(per_second)));
            busy.chain(levels_of(state).map(move |(key, _)| (key, zero)))
        })
    }

    /// Of the workflows that have processes.
    pub fn levels(&self) -> impl Iterator<Item = (RowKey, Levels)> {
        self.0.iter().flat_map(|state| levels_of(state))
    }

    /// The rate that counts against each limit, for those whose point is measured in their scope.
    pub fn measure(&self, limits: &[Limit]) -> HashMap<LimitId, f64> {
        let mut by_host: HashMap<Option<&Label>, ByWorkflow> = HashMap::new();
        for limit in limits {
            let on_host = by_host.entry(limit.scope.host()).or_default();
            on_host.entry(limit.workflow.as_str()).or_default().push(limit);
        }
        let mut measured = HashMap::new();
        for state in &self.0 {
            for limits in [None, Some(&state.host)].iter().filter_map(|host| by_host.get(host)) {
                measure_on(state, limits, &mut measured);
            }
        }
        measured
    }
}

type ByWorkflow<'a> = foldhash::HashMap<&'a str, Vec<&'a Limit>>;

fn measure_on(state: &HostState, limits: &ByWorkflow, measured: &mut HashMap<LimitId, f64>) {
    let zero = state.zero();
    for limit in limits.values().flatten() {
        if limit.point.kernel().is_none_or(|point| point.share_of(&zero).is_some()) {
            measured.entry(limit.id).or_default();
        }
    }
    let covering = |workflow| Workflow::lineage(workflow).filter_map(|it| limits.get(it)).flatten();
    for (workflow, stat, count) in state.stats() {
        let Stat::Passed(point) = stat else { continue };
        for limit in covering(workflow) {
            if matches!(&limit.point, AnyPoint::Daemon(limited) if limited == point) {
                let rate = 1e3 * count as f64 / state.report.recorded_ms.max(1) as f64;
                *measured.entry(limit.id).or_default() += rate;
            }
        }
    }
    for (workflow, levels) in state.levels() {
        for limit in covering(workflow) {
            if let Some(bytes) = limit.point.kernel().and_then(|point| point.size_of(levels)) {
                *measured.entry(limit.id).or_default() += bytes as f64;
            }
        }
    }
    for (key, added) in state.added() {
        for limit in covering(&key.workflow) {
            if let Some(amount) = limit.point.kernel().and_then(|point| point.share_of(&added))
                && limit.scope.has_device(key.device.as_ref())
            {
                *measured.entry(limit.id).or_default() += 1e3 * amount / state.duration_ms as f64;
            }
        }
    }
}

fn levels_of(state: &HostState) -> impl Iterator<Item = (RowKey, Levels)> {
    state.levels().map(|(workflow, levels)| {
        (RowKey { workflow: workflow.clone(), host: state.host.clone(), device: None }, *levels)
    })
}

/// Both ends of a stream, for following an agent's reports in its own process.
pub struct LocalState {
    encoder: Encoder,
    names: Names,
    state: Arc<HostState>,
}

impl LocalState {
    /// Before the first report.
    pub fn new(host: Label) -> Self {
        Self {
            encoder: Encoder::default(),
            names: Names::default(),
            state: HostState::new(host).into(),
        }
    }

    /// Takes the next report.
    pub fn on_report(&mut self, report: &UsageReport) -> &HostState {
        let changes = self.encoder.encode(report);
        let applied = Arc::make_mut(&mut self.state).apply(changes, &mut self.names);
        applied.expect("the encoder names every slot");
        &self.state
    }

    /// The last report, as a controller would see it.
    pub fn live(&self) -> Live {
        [self.state.clone()].into_iter().collect()
    }
}
