//! Watching a host: from the probes' counts by cgroup to reports by workflow.
//!
//! Nothing here changes the host.

mod escrow;
mod levels;
pub mod probes;
mod series;
mod stand_ins;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Instant;

use tenantry_api::v1::{Recorded, UsageReport};
use tenantry_model::{Label, Usage, Workflow};
use tenantry_probes::{DeviceNumber, Owner};

use self::escrow::Escrow;
use self::levels::Levels;
use self::probes::{Probes, Reading};
use self::series::Series;
use self::stand_ins::StandIns;
use crate::Config;
use crate::daemons::{Daemons, Pool};
use crate::host::mounts::Mounts;
use crate::host::{self, devices};
use crate::naming::Namer;
use crate::naming::attachments::Attachments;
use crate::tree::Tree;

/// Loaded probes, and all that has been counted since.
pub struct Observer {
    pub(crate) mounts: Mounts,
    pub(crate) tree: Tree,
    pub(crate) probes: Probes,
    pub(crate) stand_ins: StandIns,
    pub(crate) daemons: Daemons,
    series: Series,
    /// What daemons did for workflows. It is apart, so that they cannot crowd the cgroups out.
    claimed: Series,
    escrows: HashMap<Pool, Escrow>,
    levels: Levels,
    epoch: u64,
    began: Instant,
}

impl Observer {
    /// Starts to watch the cgroup `scope` and all below it.
    pub fn start(scope: &Path, config: Config) -> anyhow::Result<Self> {
        host::require_root("load the probes")?;
        let mounts = Mounts::find()?;
        let scope = mounts.unified.resolve(scope)?;
        let probes = Probes::load(&mounts.unified.dir(&scope))?;
        probes.require_any()?;
        let began = Instant::now();
        let namer = Namer::new(scope.clone(), config, Attachments::default());
        let mut tree = Tree::new(mounts.unified.clone(), scope, namer, began)?;
        tree.rescan(began);
        let (stand_ins, daemons, series, escrows, levels) = Default::default();
        Ok(Self {
            mounts,
            tree,
            probes,
            stand_ins,
            daemons,
            series,
            claimed: Series::apart(),
            escrows,
            levels,
            epoch: fastrand::u64(..),
            began,
        })
    }

    /// What cannot be measured here, and why.
    pub fn problems(&self) -> Vec<String> {
        self.probes
            .problems()
            .map(|(probe, why)| format!("the {probe} probe did not load: {why}"))
            .collect()
    }

    /// Everything counted so far. Series that ended before `stored_ms` are left out from now on.
    pub fn report(&mut self, stored_ms: u64) -> UsageReport {
        let now = Instant::now();
        self.collect(now);
        self.series.retire(stored_ms);
        self.claimed.retire(stored_ms);
        self.tree.tidy(now);
        let digest = std::mem::take(&mut self.daemons.lock().inbox.digest);
        UsageReport {
            epoch: self.epoch,
            elapsed_ms: self.elapsed_ms(now),
            stored_ms,
            age_ms: 0,
            series: [self.series.totals(), self.claimed.totals()].into_iter().flatten().collect(),
            levels: self.levels.refresh(&self.tree, &self.mounts),
            nothing: self.probes.nothing().to_words(),
            recorded: digest
                .iter()
                .map(|(of, fact, count)| Recorded::new(of, fact, count))
                .collect(),
        }
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Catches up with the cgroups that were made and removed.
    pub(crate) fn follow_cgroups(&mut self, now: Instant) {
        match &mut self.probes.cgroups {
            Ok(probe) => std::iter::from_fn(|| probe.next_event())
                .for_each(|event| self.tree.apply(event, now)),
            Err(_) => self.tree.rescan(now),
        }
    }

    /// Books what the probes have counted, under the names that hold now.
    pub(crate) fn collect(&mut self, now: Instant) {
        // In this order, every cgroup in the reading has been announced.
        let reading = self.probes.read();
        self.follow_cgroups(now);

        let elapsed_ms = self.elapsed_ms(now);
        let mut devices = DeviceNames::default();
        for (owner, device, usage) in self.pay_claims(reading, &mut devices, elapsed_ms) {
            if let Some(workflow) = self.workflow_of(owner) {
                self.series.add(workflow, devices.of(device), &usage, elapsed_ms);
            }
        }
        let is_live = |id| self.tree.get(id).is_some_and(|cgroup| cgroup.is_live);
        self.probes.recycle(|owner| match owner {
            Owner::Cgroup(id) => !is_live(id),
            Owner::BlkioCgroup(id) => !self.stand_ins.known(id).is_some_and(is_live),
            Owner::Kernel | Owner::Overflow => false,
        });
    }

    /// Books what daemons have done for workflows, and returns the rest of the reading.
    fn pay_claims(
        &mut self,
        mut reading: Reading,
        devices: &mut DeviceNames,
        elapsed_ms: u64,
    ) -> Reading {
        let mut hall = self.daemons.lock();
        let mut claims = hall.inbox.take_claims();
        hall.daemons.values_mut().for_each(|daemon| daemon.reports = 0);
        let daemons = hall.daemons.values().map(|daemon| daemon.cgroup);
        let metered: HashSet<_> = daemons.chain(claims.keys().map(|(cgroup, _)| *cgroup)).collect();
        drop(hall);

        let mut fresh: HashMap<Pool, Usage> = HashMap::new();
        reading.retain(|(owner, device, usage)| match owner {
            Owner::Cgroup(cgroup) if metered.contains(cgroup) => {
                *fresh.entry((*cgroup, *device)).or_default() += usage;
                false
            }
            _ => true,
        });
        fresh
            .keys()
            .chain(claims.keys())
            .for_each(|pool| _ = self.escrows.entry(*pool).or_default());
        self.escrows.retain(|pool @ &(cgroup, device), escrow| {
            let pay = |workflow: &Workflow, usage: &Usage| {
                self.claimed.add(workflow.clone(), devices.of(device), usage, elapsed_ms);
            };
            let claims = claims.remove(pool).unwrap_or_default();
            let own = escrow.settle(fresh.remove(pool).unwrap_or_default(), claims, pay);
            reading.extend((!own.is_zero()).then_some((Owner::Cgroup(cgroup), device, own)));
            !escrow.is_empty()
        });
        reading
    }

    /// Nobody, if the owner is outside the scope.
    fn workflow_of(&mut self, owner: Owner) -> Option<Workflow> {
        let id = match owner {
            Owner::Cgroup(id) => id,
            Owner::BlkioCgroup(id) => {
                match self.stand_ins.find(id, &self.tree, self.mounts.blkio.as_ref()) {
                    Some(id) => id,
                    None => {
                        return (self.tree.root().path == Path::new("/"))
                            .then(Workflow::unattributed);
                    }
                }
            }
            Owner::Kernel => return Some(Workflow::unattributed()),
            Owner::Overflow => return Some(Workflow::other()),
        };
        Some(self.tree.charge(id).map_or_else(Workflow::other, |name| name.workflow.clone()))
    }

    fn elapsed_ms(&self, now: Instant) -> u64 {
        now.duration_since(self.began).as_millis() as u64
    }
}

/// Looks each device up once. One that is gone by now goes by its number.
#[derive(Default)]
struct DeviceNames(HashMap<DeviceNumber, Option<Label>>);

impl DeviceNames {
    fn of(&mut self, number: Option<DeviceNumber>) -> Option<Label> {
        let name =
            |number: &_| devices::name_of(*number).or_else(|| number.to_string().parse().ok());
        self.0.entry(number?).or_insert_with_key(name).clone()
    }
}
