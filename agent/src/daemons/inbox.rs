//! What the daemons have reported since the probes were last read.

use foldhash::HashMap;
use tenantry_meter_link::messages::{Cost, MAX_POINTS, MAX_RESOURCES, WaitAttribution, Work};
use tenantry_model::{Label, Stat, Stats, Usage, Workflow};
use tenantry_probes::DeviceNumber;

use super::Daemon;
use crate::tree::CgroupId;

/// The usage of any further claims stays in the daemon's own row.
const MAX_CLAIMS: usize = 49_152;
const MAX_STATS: usize = 65_536;
/// So many of a daemon's reports after a reading may still tell of work from before it.
const EARLY_REPORTS: u32 = 3;

/// What a daemon's cgroup has used of a disk, or else of CPU and network.
pub type Pool = (CgroupId, Option<DeviceNumber>);
/// How much of a pool was for whom.
pub type Claims = HashMap<Workflow, Usage>;

#[derive(Default)]
pub struct Inbox {
    /// The early claims on each pool, and the later ones.
    claims: HashMap<Pool, [Claims; 2]>,
    claim_quota: Quota<MAX_CLAIMS>,
    stats: Stats,
    stat_quota: Quota<MAX_STATS>,
}

/// A cgroup's daemons may have as many entries as there is room left, so none can shut others out.
#[derive(Default)]
struct Quota<const ALL: usize> {
    taken: usize,
    taken_by: HashMap<CgroupId, usize>,
}

impl<const ALL: usize> Quota<ALL> {
    fn admits(&self, daemon: &Daemon) -> bool {
        self.taken + self.taken_by.get(&daemon.cgroup).unwrap_or(&0) < ALL
    }

    fn take(&mut self, daemon: &Daemon) {
        self.taken += 1;
        *self.taken_by.entry(daemon.cgroup).or_default() += 1;
    }
}

impl Inbox {
    pub fn take_claims(&mut self) -> HashMap<Pool, [Claims; 2]> {
        self.claim_quota = Quota::default();
        std::mem::take(&mut self.claims)
    }

    pub fn take_stats(&mut self) -> Stats {
        self.stat_quota = Quota::default();
        std::mem::take(&mut self.stats)
    }

    pub(super) fn add_work(&mut self, daemon: &Daemon, work: Work) -> anyhow::Result<()> {
        let workflow = workflow_for(daemon, &work.workflow)?;
        work.costs.iter().for_each(|cost| self.claim(daemon, &workflow, cost));
        let mut add = |stat, count| self.record(daemon, workflow.clone(), stat, count);
        let mut points = Vec::new();
        for passage in work.passages.iter().take(MAX_POINTS) {
            let point: Label = passage.point.parse()?;
            add(Stat::Passed(point.clone()), passage.amount);
            points.push(point);
        }
        for used in work.uses.iter().take(MAX_RESOURCES) {
            let resource = resource_for(&used.resource)?;
            points.iter().for_each(|point| add(Stat::Via(resource.clone(), point.clone()), 1));
            add(Stat::Operations(resource.clone()), used.operations);
            add(Stat::Wait(resource.clone()), used.wait_ns);
            add(Stat::Hold(resource.clone()), used.hold_ns);
            add(Stat::Load(resource), used.load_ns);
        }
        work.latencies.into_iter().for_each(|(micros, count)| add(Stat::Latency(micros), count));
        Ok(())
    }

    pub(super) fn add_blame(
        &mut self,
        daemon: &Daemon,
        blame: WaitAttribution,
    ) -> anyhow::Result<()> {
        let stat =
            Stat::Behind(resource_for(&blame.resource)?, workflow_for(daemon, &blame.holder)?);
        self.record(daemon, workflow_for(daemon, &blame.waiter)?, stat, blame.wait_ns);
        Ok(())
    }

    fn record(&mut self, daemon: &Daemon, workflow: Workflow, stat: Stat, count: u64) {
        let before = self.stats.iter().len();
        if self.stat_quota.admits(daemon) {
            self.stats.add(workflow, stat, count);
        }
        if self.stats.iter().len() > before {
            self.stat_quota.take(daemon);
        }
    }

    fn claim(&mut self, daemon: &Daemon, workflow: &Workflow, cost: &Cost) {
        let pool = (daemon.cgroup, DeviceNumber::non_zero(cost.device));
        let when = usize::from(daemon.reports >= EARLY_REPORTS);
        let usage = Usage::from_words(&cost.usage);
        match self.claims.get_mut(&pool).and_then(|claims| claims[when].get_mut(workflow)) {
            Some(claim) => *claim += &usage,
            None if self.claim_quota.admits(daemon) => {
                self.claim_quota.take(daemon);
                self.claims.entry(pool).or_default()[when].insert(workflow.clone(), usage);
            }
            None => {}
        }
    }
}

fn resource_for(name: &str) -> anyhow::Result<Label> {
    Ok(Label::in_daemon(name.parse()?))
}

/// A daemon whose table is full reports `other`, but none can report for the kernel.
fn workflow_for(daemon: &Daemon, name: &str) -> anyhow::Result<Workflow> {
    Ok(match name {
        "" => daemon.own.clone(),
        "other" => Workflow::other(),
        _ => Workflow::chosen(name)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemons_resource_is_never_the_hosts_or_a_servers() {
        let named = |name: &str| resource_for(name).unwrap().to_string();
        for name in ["cache", "memory", "cpu", "network", "disk:sda", "server:db"] {
            assert_eq!(named(name), format!("daemon:{name}"));
        }
        assert_eq!(["shop.cache", "disk"].map(named), ["shop.cache", "disk"]);
        assert!(named(&format!("disk:{}", "a".repeat(248))).parse::<Label>().is_ok());
    }

    #[test]
    fn a_flood_from_one_daemon_leaves_room_for_another() {
        let mut inbox = Inbox::default();
        for (cgroup, count) in [(1, 100_000), (2, 10)] {
            let own = Workflow::sanitized(&cgroup.to_string());
            let daemon = Daemon::new("test".parse().unwrap(), cgroup, own);
            let costs = (1..=count).map(|device| Cost { device, usage: vec![1, 1] }).collect();
            let latencies = (1..=count).map(|micros| (micros.into(), 1)).collect();
            inbox.add_work(&daemon, Work { costs, latencies, ..Work::default() }).unwrap();
        }
        assert_eq!(inbox.take_claims().keys().filter(|(cgroup, _)| *cgroup == 2).count(), 10);
        assert_eq!(
            inbox.take_stats().iter().filter(|(whose, ..)| whose.as_str() == "2").count(),
            10
        );
    }
}
