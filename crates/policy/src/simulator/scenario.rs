//! The scenario file, and the cluster that it describes.

use std::collections::BTreeMap;

use serde::Deserialize;
use tenantry_model::{Label, Workflow};

use super::model::{Host, Tenant};
use crate::Rules;
use crate::rules::{Time, Weight};

const MAX_HOSTS: usize = 10_000;
const MAX_RESOURCES: usize = 16;
const MAX_TENANTS_PER_HOST: usize = 200;
/// Hosts times workflows on each times rounds.
const MAX_STEPS: usize = 20_000_000;

/// A scenario that has been checked.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Scenario(pub(super) Written);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    /// The number of `hosts`, up to 10,000, and of `rounds`, which are one second each.
    pub hosts: usize,
    pub rounds: usize,
    /// The random seed for placement, noise, and which reports are lost or late. [default: 0]
    #[serde(default)]
    pub seed: u64,
    /// The fractions of `lost_reports`, and of `late_reports` (by one round): up to 0.5 each. [default: 0]
    #[serde(default)]
    pub lost_reports: f64,
    #[serde(default)]
    pub late_reports: f64,
    /// The maximum relative error of each reported value: up to 0.5. [default: 0]
    #[serde(default)]
    pub noise: f64,
    /// Each host's resources, up to 16, with the number of operations that each serves at once.
    pub resources: BTreeMap<Label, u32>,
    /// Arrays of tables: each `group` of workflows, and any `limp` and `reweight` events. [default: only `group` is required]
    pub group: Vec<Group>,
    #[serde(default)]
    pub limp: Vec<Limp>,
    #[serde(default)]
    pub reweight: Vec<Reweight>,
    /// A policy, with the keys of a policy file. A group's name applies to each of its workflows.
    pub policy: Rules,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Group {
    /// The group's name, for use in the policy.
    pub name: Workflow,
    /// The number of identical workflows in the group. [default: 1]
    #[serde(default = "one")]
    workflows: usize,
    /// The number of hosts on which each workflow runs. [default: 1]
    #[serde(default = "one")]
    hosts: usize,
    /// Per host: concurrent `clients`, and the maximum `rate` in requests per second. [default: 1, unlimited]
    #[serde(default = "one")]
    clients: usize,
    rate: Option<f64>,
    /// The time that one request takes on each resource, such as `{ disk = "8ms" }`.
    cost: BTreeMap<Label, Time>,
    /// The group runs `from` this round `until` just before that one. [default: all rounds]
    #[serde(default)]
    from: usize,
    until: Option<usize>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Limp {
    /// On the `host` with this number, the `resource` takes `factor` times as long, `from` this round on (0 if omitted).
    host: usize,
    resource: Label,
    factor: f64,
    #[serde(default)]
    from: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reweight {
    /// The policy is applied again with a new `weight` for this `group`, `from` this round on.
    group: Workflow,
    weight: Weight,
    pub from: usize,
}

fn one() -> usize {
    1
}

impl TryFrom<Written> for Scenario {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let require = |holds: bool, what: String| holds.then_some(()).ok_or(what);
        let Written { hosts, rounds, resources, .. } = &written;
        require((1..=MAX_HOSTS).contains(hosts), format!("hosts is from 1 to {MAX_HOSTS}"))?;
        require(
            (1..=MAX_RESOURCES).contains(&resources.len())
                && resources.values().all(|all| *all > 0),
            format!("there are 1 to {MAX_RESOURCES} resources, and each serves at least 1"),
        )?;
        let parts = [written.lost_reports, written.late_reports, written.noise];
        require(
            parts.iter().all(|part| (0.0..=0.5).contains(part)),
            "lost_reports, late_reports and noise are from 0 to 0.5".into(),
        )?;
        let mut tenants: usize = 0;
        for (at, group @ Group { name, .. }) in written.group.iter().enumerate() {
            require(
                written.group[..at].iter().all(|other| other.name != *name),
                format!("two groups are called {name}"),
            )?;
            require(
                group.workflows > 0 && group.clients > 0 && (1..=*hosts).contains(&group.hosts),
                format!("group {name} needs workflows and clients above 0, and 1 to {hosts} hosts"),
            )?;
            require(
                group.rate.is_none_or(|rate| rate > 0.0),
                format!("the rate of group {name} must be above 0"),
            )?;
            require(
                !group.cost.is_empty() && group.cost.keys().all(|one| resources.contains_key(one)),
                format!("the cost of group {name} must name some of [resources], and nothing else"),
            )?;
            tenants = tenants.saturating_add(group.workflows.saturating_mul(group.hosts));
        }
        for Limp { host, resource, factor, .. } in &written.limp {
            require(
                host < hosts && resources.contains_key(resource) && (1e-3..=1e3).contains(factor),
                format!(
                    "a limp needs a host below {hosts}, one of [resources], and a factor from 0.001 to 1000"
                ),
            )?;
        }
        let reweighted = written.reweight.iter().map(|change| &change.group);
        let mut named = written.policy.workflows.keys().chain(reweighted);
        if let Some(name) =
            named.find(|name| written.group.iter().all(|group| group.name != **name))
        {
            return Err(format!("the policy names {name}, which is no group"));
        }
        require(
            tenants <= hosts * MAX_TENANTS_PER_HOST
                && (1..=MAX_STEPS).contains(&tenants.saturating_mul(*rounds)),
            format!(
                "a scenario may have on average {MAX_TENANTS_PER_HOST} workflows per host, and workflows times their hosts times rounds is from 1 to {MAX_STEPS}"
            ),
        )?;
        Ok(Self(written))
    }
}

impl Group {
    fn members(&self) -> impl Iterator<Item = Workflow> {
        (0..self.workflows).map(|at| Workflow::sanitized(&format!("{}-{at}", self.name)))
    }
}

impl Scenario {
    /// The names of its groups.
    pub fn groups(&self) -> impl Iterator<Item = &Workflow> {
        self.0.group.iter().map(|group| &group.name)
    }

    /// Its policy file, which the caller may change.
    pub fn policy(&mut self) -> &mut Rules {
        &mut self.0.policy
    }

    /// The policy's rules in `round`, with each group spelt out.
    pub(super) fn rules(&self, round: usize) -> Rules {
        let Written { group, reweight, .. } = &self.0;
        let mut policy = self.0.policy.clone();
        let mut due: Vec<_> = reweight.iter().filter(|change| change.from <= round).collect();
        due.sort_by_key(|change| change.from);
        for change in due {
            policy.workflows.entry(change.group.clone()).or_default().weight = change.weight.0;
        }
        let named =
            group.iter().filter_map(|group| Some((group, *policy.workflows.get(&group.name)?)));
        let workflows = named.flat_map(|(group, spec)| group.members().map(move |one| (one, spec)));
        Rules { workflows: workflows.collect(), ..policy }
    }

    /// Spreads each group evenly, over the hosts in an order of its own.
    pub(super) fn place(&self, random: &mut fastrand::Rng) -> Vec<Host> {
        let host =
            |at| Host::new(format!("h{at}").parse().expect("a plain name"), &self.0.resources);
        let mut hosts: Vec<_> = (0..self.0.hosts).map(host).collect();
        for (index, group) in self.0.group.iter().enumerate() {
            let mut order: Vec<_> = (0..hosts.len()).collect();
            random.shuffle(&mut order);
            let instances = group.members().flat_map(|one| std::iter::repeat_n(one, group.hosts));
            for (workflow, at) in instances.zip(order.iter().cycle()) {
                hosts[*at].tenants.push(Tenant::new(workflow, index, group.clients as f64));
            }
        }
        hosts
    }

    /// Brings a host to how it is in `round`, and says whether that differs from the round before.
    pub(super) fn arrange(&self, at: usize, host: &mut Host, round: usize) -> bool {
        let limps = || self.0.limp.iter().filter(|limp| limp.host == at);
        let turns = |group: &Group| group.from == round || group.until == Some(round);
        if round > 0
            && limps().all(|limp| limp.from != round)
            && !host.tenants.iter().any(|tenant| turns(&self.0.group[tenant.group]))
        {
            return false;
        }
        for tenant in &mut host.tenants {
            let group = &self.0.group[tenant.group];
            let cost = |resource: &Label| {
                let limps = limps().filter(|limp| limp.resource == *resource && limp.from <= round);
                let factor: f64 = limps.map(|limp| limp.factor).product();
                group.cost.get(resource).map_or(0.0, |cost| factor * cost.0)
            };
            tenant.costs = self.0.resources.keys().map(cost).collect();
            let runs = (group.from..group.until.unwrap_or(usize::MAX)).contains(&round);
            tenant.offered = if runs { group.rate.unwrap_or(f64::INFINITY) } else { 0.0 };
        }
        true
    }
}
