//! The tenants inside unmodified servers: which servers are split, and what each tenant that the
//! probes find there is called.

mod callers;
mod eviction;
mod followed;
mod names;
pub mod queueing;

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_model::Workflow;
use tenantry_probes::{Error, Identity, Owner, Split, Tenant, TenantId, TenantProbe};

use self::callers::Callers;
use self::eviction::Candidate;
use self::followed::{Due, Followed};
use self::names::Names;
pub use self::names::TenantName;
use super::probes::{Probes, in_one_line};
use crate::naming::SplitBy;
use crate::tree::{CgroupId, Tree};

/// How long the name of an ID that was taken back is kept, for the pages that it has left dirty.
const REMEMBER_FOR: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 16_384;

pub struct Known {
    pub tenant: Tenant,
    pub name: TenantName,
    used_at: Instant,
}

#[derive(Default)]
pub struct Tenants {
    known: HashMap<TenantId, Known>,
    taken_back: HashMap<TenantId, (TenantName, Instant)>,
    /// As the probes have them.
    splits: HashMap<CgroupId, Split>,
    pub callers: Callers,
    followed: Followed,
    version: u64,
    last_failure: String,
}

impl Tenants {
    /// Changes whenever a tenant comes, goes or gets another name.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn all(&self) -> impl Iterator<Item = (TenantId, &Known)> {
        self.known.iter().map(|(id, known)| (*id, known))
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// The servers that have sessions by role or by database.
    pub fn with_sessions(&self) -> HashSet<CgroupId> {
        let sessions =
            self.known.values().filter(|it| matches!(it.tenant.identity, Identity::Session(_)));
        sessions.map(|known| known.tenant.server).collect()
    }

    pub fn is_split_by_client(&self, cgroup: CgroupId) -> bool {
        self.splits.get(&cgroup) == Some(&Split::ByClient)
    }

    /// None for a tenant that is long gone, whose work is then its server's.
    pub fn name(&self, server: CgroupId, id: TenantId, tree: &Tree) -> Option<TenantName> {
        if id == TenantId::OTHERS {
            return tree.get(server).map(names::of_others);
        }
        let known = self.known.get(&id).map(|known| &known.name);
        known.or_else(|| Some(&self.taken_back.get(&id)?.0)).cloned()
    }

    /// The workflow whose response a reply is. A caller may be a server itself, whose own response
    /// times must not be mixed with those of its backends.
    pub fn served(&self, owner: Owner, tree: &Tree) -> Option<Workflow> {
        let server = &tree.get(owner.cgroup()?)?.name.workflow;
        let tenant = match owner {
            Owner::Tenant(cgroup, id) => self.name(cgroup, id, tree).map(|name| name.workflow),
            _ => None,
        };
        let by_client = self.is_split_by_client(owner.cgroup()?);
        Some(tenant.filter(|it| !by_client || server.covers(it)).unwrap_or_else(|| server.clone()))
    }

    pub fn note_use(&mut self, id: TenantId, now: Instant) {
        self.known.entry(id).and_modify(|known| known.used_at = now);
    }

    /// As in [`TenantName`].
    pub fn is_inseparable(&self, owner: Owner) -> bool {
        matches!(owner, Owner::Tenant(_, id) if self.known.get(&id).is_none_or(|it| it.name.is_inseparable))
    }

    pub fn is_gone(&self, owner: Owner) -> bool {
        matches!(owner, Owner::Tenant(_, id) if id != TenantId::OTHERS && !self.known.contains_key(&id))
    }

    /// Catches up with the settings, and with the tenants that the probes have found. A `metered`
    /// daemon tells its tenants apart by itself.
    pub fn follow(
        &mut self,
        probes: &mut Probes,
        tree: &Tree,
        metered: &HashSet<CgroupId>,
        now: Instant,
    ) {
        let outcome = self.try_follow(probes, tree, metered, now);
        self.log(outcome);
    }

    /// Takes back the IDs that are not needed any more. Call it after each reading.
    pub fn evict(&mut self, probes: &mut Probes, tree: &Tree, now: Instant) {
        let Ok(probe) = &mut probes.tenants else { return };
        self.taken_back.retain(|_, (_, at)| now < *at + REMEMBER_FOR);
        let is_live = |id| tree.get(id).is_some_and(|cgroup| cgroup.is_live);
        let candidate = |(id, known): (TenantId, &Known)| Candidate {
            id,
            server: known.tenant.server,
            idle: now.duration_since(known.used_at),
            is_limited: probe.limits.of(id).next().is_some(),
            is_orphan: !is_live(known.tenant.server)
                || matches!(known.tenant.identity,
                    Identity::Cgroup(caller) if tree.get(caller).is_some() && !is_live(caller)),
        };
        let evicted = eviction::choose(self.all().map(candidate).collect());
        let outcome = self.take_back(probe, |id, _| evicted.contains(&id), now);
        self.log(outcome);
    }

    fn try_follow(
        &mut self,
        Probes { tenants: probe, network, .. }: &mut Probes,
        tree: &Tree,
        metered: &HashSet<CgroupId>,
        now: Instant,
    ) -> Result<(), Error> {
        let Ok(probe) = probe else { return Ok(()) };
        if probe.is_active() {
            self.learn(probe, tree, now);
        }
        let (due, mut outcome) = (self.followed.take_due(tree, metered, now), Ok(()));
        if due == Due::All {
            if let Ok(network) = network {
                let by_rule = |_, known: &Known| {
                    matches!(known.tenant.identity, Identity::Address(_) | Identity::Named(_))
                };
                outcome = match self.callers.follow_rules(tree.namer(), &mut network.callers) {
                    Ok(true) => self.take_back(probe, by_rule, now),
                    unchanged => unchanged.map(drop),
                };
            }
            let mut names = Names::default();
            for Known { tenant, name, .. } in self.known.values_mut() {
                *name = names.of(tenant, tree, &self.callers).unwrap_or_else(|| name.clone());
            }
            self.version += 1;
        }
        if due != Due::Nothing {
            outcome = outcome.and(self.follow_splits(probe, tree, metered, now));
        }
        if outcome.is_err() {
            self.followed.retry_later(now);
        }
        let by_client = self.splits.values().any(|split| *split == Split::ByClient);
        outcome.and(probe.set_needs(!self.known.is_empty(), by_client))
    }

    fn learn(&mut self, probe: &TenantProbe, tree: &Tree, now: Instant) {
        let mut names = Names::default();
        for id in probe.ids() {
            if !self.known.contains_key(&id) {
                let tenant = probe.describe(id);
                let name = names.of(&tenant, tree, &self.callers).unwrap_or_default();
                self.known.insert(id, Known { tenant, name, used_at: now });
                self.version += 1;
            }
        }
    }

    fn follow_splits(
        &mut self,
        probe: &mut TenantProbe,
        tree: &Tree,
        metered: &HashSet<CgroupId>,
        now: Instant,
    ) -> Result<(), Error> {
        let cgroups = tree.namer().has_splits().then(|| tree.all()).into_iter().flatten();
        let wanted: HashMap<_, _> = cgroups
            .filter(|cgroup| cgroup.is_live)
            .filter_map(|cgroup| match tree.namer().split_of(&cgroup.name.workflow) {
                SplitBy::Client if !metered.contains(&cgroup.id) => {
                    Some((cgroup.id, Split::ByClient))
                }
                SplitBy::Off => Some((cgroup.id, Split::Off)),
                _ => None,
            })
            .collect();
        let all = wanted.keys().chain(self.splits.keys()).copied();
        let changed: HashSet<_> = all.filter(|id| wanted.get(id) != self.splits.get(id)).collect();
        let mut outcome = Ok(());
        for cgroup in &changed {
            let split = wanted.get(cgroup).copied();
            outcome = outcome.and(probe.set_split(*cgroup, split).map(|()| match split {
                Some(split) => _ = self.splits.insert(*cgroup, split),
                None => _ = self.splits.remove(cgroup),
            }));
        }
        if !changed.is_empty() {
            // Some may have been found since the last look, the old way.
            self.learn(probe, tree, now);
        }
        // Whether a caller is a hop depends on how it is split itself.
        let is_outdated = |_, Known { tenant, .. }: &Known| {
            changed.contains(&tenant.server)
                || matches!(tenant.identity,
                    Identity::Cgroup(caller) | Identity::Unlinked(caller) if changed.contains(&caller))
        };
        outcome.and(self.take_back(probe, is_outdated, now))
    }

    fn take_back(
        &mut self,
        probe: &mut TenantProbe,
        is_due: impl Fn(TenantId, &Known) -> bool,
        now: Instant,
    ) -> Result<(), Error> {
        let (mut counts, mut outcome) = (HashMap::default(), Ok(()));
        for (id, known) in self.known.extract_if(|id, known| is_due(*id, known)) {
            outcome = outcome.and(probe.take_back(id));
            counts.insert(known.tenant.server, 0);
            if self.taken_back.len() < MAX_REMEMBERED {
                self.taken_back.insert(id, (known.name, now));
            }
            self.version += 1;
        }
        if !counts.is_empty() {
            for known in self.known.values() {
                counts.entry(known.tenant.server).and_modify(|count| *count += 1);
            }
        }
        counts
            .into_iter()
            .fold(outcome, |all, (server, count)| all.and(probe.set_count(server, count)))
    }

    fn log(&mut self, outcome: Result<(), Error>) {
        if let Err(failure) = outcome.map_err(in_one_line)
            && failure != self.last_failure
        {
            tracing::warn!("some servers are not split as they should be: {failure}");
            self.last_failure = failure;
        }
    }
}
