//! The connected agents: what each says of the limits, and the share of each that it gets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use tenantry_api::v1::{Containers, Enforcement, Grant, Host, LimitRow, LimitsReport};
use tenantry_model::{AnyPoint, Label, Limit, LimitId, Scope, Source, Workflow};
use tenantry_policy::{Demand, split, split_above, split_with_standby};
use tenantry_usage::unix_ms;
use tonic::Status;

use crate::declared::Inventory;

const MAX_AGENTS: usize = 14_000;

/// How long a limit counts as not enforced after an agent that enforced it has gone. Its host may
/// have left for good, so after that it is only a caveat, and at last it is forgotten.
const DEPARTURE_GRACE: Duration = Duration::from_secs(600);
const DEPARTURE_RETENTION: Duration = Duration::from_secs(7 * 86_400);

/// A share below this part of an even one would stall new work while the controller is unreachable.
const TINY_SHARE: f64 = 0.25;

/// Tells connections apart.
pub type AgentId = u64;

struct Agent {
    host: Label,
    description: Host,
    enforcement: HashMap<LimitId, Enforcement>,
    inventory: Inventory,
}

#[derive(Default)]
pub struct Fleet {
    agents: BTreeMap<AgentId, Agent>,
    by_host: BTreeSet<(Label, AgentId)>,
    by_namespace: BTreeSet<(Workflow, AgentId)>,
    /// Agents that left while they enforced a limit, and when.
    departed: BTreeMap<Label, Departure>,
}

struct Departure {
    left_at: SystemTime,
    is_recent: bool,
    limits: Vec<LimitId>,
}

impl Fleet {
    pub fn register(&mut self, id: AgentId, host: Label, description: Host) -> Result<(), Status> {
        if self.agents.len() >= MAX_AGENTS {
            return Err(Status::resource_exhausted(format!("{MAX_AGENTS} agents are connected")));
        }
        self.departed.remove(&host);
        self.by_host.insert((host.clone(), id));
        let (enforcement, inventory) = Default::default();
        self.agents.insert(id, Agent { host, description, enforcement, inventory });
        Ok(())
    }

    /// Says whether it had any pods or containers.
    pub fn remove(&mut self, id: AgentId, now: SystemTime) -> bool {
        let had_containers = self.set_containers(id, Containers::default());
        let Some(agent) = self.agents.remove(&id) else { return false };
        self.by_host.remove(&(agent.host.clone(), id));
        let same_scope = |other| self.agents[&other].description.scope == agent.description.scope;
        let present = agent.enforcement.values().filter(|report| report.present);
        let limits: Vec<_> = present.map(|report| report.limit).collect();
        if !limits.is_empty()
            && !self.on_host(&agent.host).any(same_scope)
            && self.departed.len() < MAX_AGENTS
        {
            self.departed.insert(agent.host, Departure { left_at: now, is_recent: true, limits });
        }
        had_containers
    }

    pub fn forget_departed(&mut self, now: SystemTime) {
        self.departed.retain(|_, departure| {
            departure.is_recent = departure.left_at + DEPARTURE_GRACE > now;
            departure.left_at + DEPARTURE_RETENTION > now
        });
    }

    pub fn host_of(&self, id: AgentId) -> Option<&Label> {
        self.agents.get(&id).map(|agent| &agent.host)
    }

    /// By name, each with the further `problem` that its agent has now.
    pub fn hosts(&self, problem: impl Fn(AgentId) -> Option<String>) -> Vec<Host> {
        let host = |(_, id): &(Label, AgentId)| {
            let mut host = self.agents[id].description.clone();
            host.problems.extend(problem(*id));
            host
        };
        self.by_host.iter().map(host).collect()
    }

    /// The agents on a host.
    pub fn on_host(&self, host: &Label) -> impl Iterator<Item = AgentId> {
        self.by_host.range((host.clone(), 0)..=(host.clone(), AgentId::MAX)).map(|(_, id)| *id)
    }

    pub fn on_report(&mut self, id: AgentId, LimitsReport { limits, protect }: LimitsReport) {
        if let Some(agent) = self.agents.get_mut(&id) {
            agent.enforcement = limits.into_iter().map(|report| (report.limit, report)).collect();
            agent.description.protect = protect;
        }
    }

    /// Says whether they are other than before.
    pub fn set_containers(&mut self, id: AgentId, containers: Containers) -> bool {
        let Some(agent) = self.agents.get_mut(&id) else { return false };
        let inventory = Inventory::new(containers, &agent.host);
        let before = std::mem::replace(&mut agent.inventory, inventory);
        before.namespaces.iter().for_each(|name| _ = self.by_namespace.remove(&(name.clone(), id)));
        self.by_namespace.extend(agent.inventory.namespaces.iter().map(|name| (name.clone(), id)));
        before != agent.inventory
    }

    pub fn inventory(&self, id: AgentId) -> Option<&Inventory> {
        self.agents.get(&id).map(|agent| &agent.inventory)
    }

    pub fn inventories(&self) -> impl Iterator<Item = (&Label, &Inventory)> {
        self.agents.values().map(|agent| (&agent.host, &agent.inventory))
    }

    /// Whether an agent's share of a limit holds its workflow back. A low priority always does.
    pub fn is_binding(&self, id: AgentId, grant: &Grant) -> bool {
        let report = self.agents.get(&id).and_then(|agent| agent.enforcement.get(&grant.limit));
        report.filter(|it| it.present).is_some_and(|report| {
            Demand::of(report.demand).exceeds(grant.share) || grant.low_priority.is_some()
        })
    }

    /// Each agent's share of each limit that reaches it. A lease is given as the time of its end.
    pub fn grants<'a>(
        &self,
        limits: impl Iterator<Item = &'a Limit>,
    ) -> HashMap<AgentId, Vec<Grant>> {
        let mut grants: HashMap<AgentId, Vec<Grant>> = HashMap::new();
        for limit in limits {
            let rate = limit.rate.per_second();
            let demand_of = |agent: &Agent| {
                let report = agent.enforcement.get(&limit.id).filter(|report| report.present);
                report.map(|report| Demand::of(report.demand))
            };
            let demands: Vec<_> =
                self.in_scope(limit).filter_map(|(_, agent)| demand_of(agent)).collect();
            let even = rate / demands.len().max(1) as f64;
            let present = || self.reports(limit).map(|(_, report)| report).filter(|it| it.present);
            let shares = match &limit.point {
                point if point.is_disk() => split_with_standby(rate, &demands, even),
                point if point.is_memory() && demands.len() == 1 => vec![rate],
                point if point.is_memory() => {
                    split_above(rate, &Vec::from_iter(present().map(|it| it.least)), &demands)
                }
                _ => split(rate, &demands),
            };
            let loans = loans_to_servers(&shares, present());
            let mut shares = shares.into_iter().zip(loans);

            // Where the workflow is not running, it would start with a new host's share. Until
            // all hosts have confirmed, each of them may be such a new host.
            // Too small a share of memory would evict a cache for good, so that begins whole.
            let parties = demands.len() + self.unconfirmed(limit).count().max(1);
            let initial = if limit.point.is_memory() { rate } else { rate / parties as f64 };
            for (id, agent) in self.in_scope(limit) {
                let (share, loan) =
                    demand_of(agent).and_then(|_| shares.next()).unwrap_or((initial, 0.0));
                let is_tiny = demand_of(agent).is_some() && share < TINY_SHARE * even;
                grants.entry(*id).or_default().push(Grant {
                    limit: limit.id,
                    workflow: limit.workflow.to_string(),
                    point: limit.point.to_string(),
                    device: limit.scope.device().map(ToString::to_string),
                    share: share + loan,
                    fallback_share: if is_tiny { even } else { share },
                    source: limit.source.name().into(),
                    low_priority: limit.low_priority.as_ref().map(Into::into),
                    lease_ms: limit.expires.map(unix_ms),
                });
            }
        }
        grants
    }

    /// Whether every agent in the limit's scope has reported on it.
    pub fn is_confirmed(&self, limit: &Limit) -> bool {
        self.unconfirmed(limit).next().is_none()
    }

    /// A limit and its enforcement status, with no measured rate.
    pub fn describe(&self, limit: &Limit) -> LimitRow {
        let present: Vec<_> = self.reports(limit).filter(|(_, report)| report.present).collect();
        let failure = self.failure(limit, present.is_empty());
        let caveat = present.iter().find_map(|(host, report)| on_host(host, &report.caveat));
        let mut mechanisms: Vec<_> = present
            .iter()
            .filter_map(|(_, report)| report.mechanism.as_deref())
            .flat_map(|all| all.split(", "))
            .collect();
        mechanisms.sort_unstable();
        mechanisms.dedup();
        let declared_unit = || present.iter().find_map(|(_, report)| report.unit.clone());
        LimitRow {
            workflow: limit.workflow.to_string(),
            point: limit.point.to_string(),
            scope: limit.scope.to_string(),
            rate: limit.rate.per_second(),
            measured: None,
            enforced: failure.is_none(),
            caveat: failure.or(self.departed_host(limit, false)).or(caveat),
            mechanism: (!mechanisms.is_empty()).then(|| mechanisms.join(", ")),
            source: limit.source.name().into(),
            expires: limit.expires.map(|end| humantime::format_rfc3339_seconds(end).to_string()),
            burst: (present.iter().map(|(_, report)| report.burst).reduce(|a, b| a + b))
                .filter(|_| !limit.point.is_memory()),
            reason: limit.reason.clone(),
            unit: limit.point.unit().name().map(Into::into).or_else(declared_unit),
        }
    }

    /// Names a host that enforced the limit, and has disconnected.
    fn departed_host(&self, limit: &Limit, only_recent: bool) -> Option<String> {
        let matters =
            |gone: &Departure| gone.limits.contains(&limit.id) && (gone.is_recent || !only_recent);
        let (host, _) = self.departed.iter().find(|(_, gone)| matters(gone))?;
        Some(format!("{host}: the agent is no longer connected"))
    }

    fn failure(&self, limit: &Limit, nothing_present: bool) -> Option<String> {
        if let Some(departed_host) = self.departed_host(limit, true) {
            return Some(departed_host);
        }
        if self.in_scope(limit).next().is_none() && !is_of_namespace(limit) {
            return Some("no agent in its scope is connected".into());
        }
        if let Some(agent) = self.unconfirmed(limit).next() {
            return Some(format!("{}: the agent has not confirmed it yet", agent.host));
        }
        let failure = self.reports(limit).find_map(|(host, report)| on_host(host, &report.failure));
        let absence = match limit.point {
            AnyPoint::Kernel(_) => "nothing of this workflow runs in its scope yet",
            AnyPoint::Daemon(_) => "no daemon in its scope has this point yet",
        };
        failure.or(nothing_present.then(|| absence.into()))
    }

    fn in_scope(&self, limit: &Limit) -> impl Iterator<Item = (&AgentId, &Agent)> {
        let name = &limit.workflow;
        let of_namespace = is_of_namespace(limit)
            .then(|| self.by_namespace.range((name.clone(), 0)..=(name.clone(), AgentId::MAX)));
        let of_hosts = of_namespace.is_none().then(|| match limit.scope.host() {
            Some(host) => self.by_host.range((host.clone(), 0)..=(host.clone(), AgentId::MAX)),
            None => self.by_host.range(..),
        });
        let ids = of_namespace.into_iter().flatten().map(|(_, id)| id);
        ids.chain(of_hosts.into_iter().flatten().map(|(_, id)| id)).map(|id| (id, &self.agents[id]))
    }

    fn unconfirmed(&self, limit: &Limit) -> impl Iterator<Item = &Agent> {
        let agents = self.in_scope(limit).map(|(_, agent)| agent);
        agents.filter(|agent| !agent.enforcement.contains_key(&limit.id))
    }

    fn reports(&self, limit: &Limit) -> impl Iterator<Item = (&Label, &Enforcement)> {
        self.in_scope(limit)
            .filter_map(|(_, agent)| Some((&agent.host, agent.enforcement.get(&limit.id)?)))
    }
}

/// Such a limit reaches only the hosts that have the namespace's pods. A thousand of them on each
/// of thousands of hosts would be too many.
fn is_of_namespace(limit: &Limit) -> bool {
    limit.source == Source::Kubernetes && limit.scope == Scope::Cluster
}

fn on_host(host: &Label, remark: &Option<String>) -> Option<String> {
    remark.as_ref().map(|remark| format!("{host}: {remark}"))
}

/// What the other hosts leave of their shares goes to those on which split servers hold the workflow
/// back. A client's demand follows its server's share, so a split by demand alone never settles.
fn loans_to_servers<'a>(
    shares: &[f64],
    reports: impl Iterator<Item = &'a Enforcement>,
) -> Vec<f64> {
    let (mut borrows, mut unused) = (Vec::new(), 0.0);
    for (share, report) in shares.iter().zip(reports) {
        borrows.push(report.has_tenants && report.demand > *share);
        let used = report.used.filter(|used| !report.has_tenants && *used >= 0.0);
        unused += used.map_or(0.0, |used| (share - used).max(0.0));
    }
    let each = unused / borrows.iter().filter(|it| **it).count() as f64;
    borrows.into_iter().map(|borrows| if borrows { each } else { 0.0 }).collect()
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use tenantry_model::{Point, Rate};

    use super::*;

    fn limit(scope: Scope) -> Limit {
        let rate = Rate::new(100.0, Point::Cpu.unit()).unwrap();
        Limit { id: 1, ..Limit::new("etl".parse().unwrap(), Point::Cpu.into(), scope, rate) }
    }

    fn fleet(demands: &[f64]) -> Fleet {
        let mut fleet = Fleet::default();
        for (id, demand) in (0..).zip(demands) {
            fleet.register(id, format!("a{id}").parse().unwrap(), Host::default()).unwrap();
            let report =
                Enforcement { limit: 1, present: true, demand: *demand, ..Default::default() };
            fleet.on_report(id, LimitsReport { limits: vec![report], protect: Vec::new() });
        }
        fleet
    }

    fn shares(fleet: &Fleet, limit: &Limit) -> Vec<(AgentId, f64, f64)> {
        let grants: BTreeMap<_, _> = fleet.grants([limit].into_iter()).into_iter().collect();
        grants
            .into_iter()
            .map(|(id, grants)| (id, grants[0].share, grants[0].fallback_share))
            .collect()
    }

    #[test]
    fn a_cluster_limit_follows_demand_and_gives_an_idle_host_an_even_fallback_share() {
        let fleet = fleet(&[f64::INFINITY, 0.1]);
        assert_eq!(shares(&fleet, &limit(Scope::Cluster)), [(0, 99.0, 99.0), (1, 1.0, 50.0)]);
    }

    #[test]
    fn a_split_server_gets_what_its_clients_host_leaves_but_not_without_the_controller() {
        let mut fleet = fleet(&[f64::INFINITY; 2]);
        for (id, used, has_tenants) in [(0, 10.0, false), (1, 50.0, true)] {
            let report = &fleet.agents[&id].enforcement[&1];
            let limits = vec![Enforcement { used: Some(used), has_tenants, ..report.clone() }];
            fleet.on_report(id, LimitsReport { limits, protect: Vec::new() });
        }
        assert_eq!(shares(&fleet, &limit(Scope::Cluster)), [(0, 50.0, 50.0), (1, 90.0, 50.0)]);
    }

    #[test]
    fn a_host_gets_the_memory_that_it_cannot_give_back_before_the_rest_is_shared() {
        let (mut fleet, rate) = (fleet(&[f64::INFINITY; 2]), Rate::new(1e9, Point::Memory.unit()));
        let limit =
            Limit { point: Point::Memory.into(), rate: rate.unwrap(), ..limit(Scope::Cluster) };
        fleet.agents.get_mut(&0).unwrap().enforcement.get_mut(&1).unwrap().least = 6e8;
        assert_eq!(shares(&fleet, &limit), [(0, 8e8, 8e8), (1, 2e8, 2e8)]);
        assert_eq!(shares(&fleet, &Limit { id: 2, ..limit }), [(0, 1e9, 1e9), (1, 1e9, 1e9)]);
    }

    #[test]
    fn a_host_limit_reaches_no_other_host() {
        let on_a1 = limit(Scope::Host("a1".parse().unwrap()));
        assert_eq!(shares(&fleet(&[5.0, 5.0]), &on_a1), [(1, 100.0, 100.0)]);
    }

    #[test]
    fn a_namespaces_annotation_reaches_only_the_hosts_of_its_pods() {
        let (mut fleet, limit) = (fleet(&[5.0; 3]), limit(Scope::Cluster));
        fleet
            .set_containers(1, Containers { namespaces: vec!["etl".into()], ..Default::default() });
        let annotated = Limit { id: 2, source: Source::Kubernetes, ..limit };
        assert_eq!(shares(&fleet, &annotated), [(1, 100.0, 100.0)]);
        fleet.remove(1, UNIX_EPOCH);
        assert_eq!(shares(&fleet, &annotated), []);
    }

    #[test]
    fn a_new_limit_starts_evenly_split_and_not_enforced() {
        let (fleet, new) = (fleet(&[5.0, 5.0]), Limit { id: 2, ..limit(Scope::Cluster) });
        assert_eq!(shares(&fleet, &new), [(0, 50.0, 50.0), (1, 50.0, 50.0)]);
        assert!(!fleet.is_confirmed(&new) && !fleet.describe(&new).enforced);
    }

    #[test]
    fn a_limit_is_not_enforced_while_a_host_that_held_it_is_gone() {
        let (mut fleet, limit) = (fleet(&[5.0, 5.0]), limit(Scope::Cluster));
        assert!(fleet.describe(&limit).enforced);
        fleet.remove(1, UNIX_EPOCH);
        let row = fleet.describe(&limit);
        assert_eq!(
            (row.enforced, row.caveat.unwrap().as_str()),
            (false, "a1: the agent is no longer connected")
        );
        fleet.forget_departed(UNIX_EPOCH + DEPARTURE_GRACE);
        let row = fleet.describe(&limit);
        assert!(row.enforced && row.caveat.is_some());
    }
}
