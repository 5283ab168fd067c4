//! What the daemons have reported since the probes were last read.

use std::collections::HashMap;

use tenantry_meter_link::messages::{Blame, Cost, Work};
use tenantry_model::{Digest, Fact, Label, Usage, Workflow};
use tenantry_probes::DeviceNumber;

use super::Daemon;
use crate::tree::CgroupId;

/// What further claims are for stays in the daemon's own row.
const MAX_CLAIMS: usize = 32_768;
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
    claim_count: usize,
    pub digest: Digest,
}

impl Inbox {
    pub fn take_claims(&mut self) -> HashMap<Pool, [Claims; 2]> {
        self.claim_count = 0;
        std::mem::take(&mut self.claims)
    }

    pub(super) fn add_work(&mut self, daemon: &Daemon, work: Work) -> anyhow::Result<()> {
        let workflow = workflow_for(daemon, &work.workflow)?;
        work.costs.iter().for_each(|cost| self.claim(daemon, &workflow, cost));
        let mut add = |fact, count| self.digest.add(workflow.clone(), fact, count);
        for used in work.uses {
            let resource: Label = used.resource.parse()?;
            add(Fact::Operations(resource.clone()), used.operations);
            add(Fact::Wait(resource.clone()), used.wait_ns);
            add(Fact::Hold(resource.clone()), used.hold_ns);
            add(Fact::Load(resource), used.load_ns);
        }
        for passage in work.passages {
            add(Fact::Passed(passage.point.parse()?), passage.amount);
        }
        work.latencies.into_iter().for_each(|(micros, count)| add(Fact::Latency(micros), count));
        Ok(())
    }

    pub(super) fn add_blame(&mut self, daemon: &Daemon, blame: Blame) -> anyhow::Result<()> {
        let fact = Fact::Behind(blame.resource.parse()?, workflow_for(daemon, &blame.holder)?);
        self.digest.add(workflow_for(daemon, &blame.waiter)?, fact, blame.wait_ns);
        Ok(())
    }

    fn claim(&mut self, daemon: &Daemon, workflow: &Workflow, cost: &Cost) {
        let pool = (daemon.cgroup, DeviceNumber::unpack(cost.device));
        let when = usize::from(daemon.reports >= EARLY_REPORTS);
        let usage = Usage::from_words(&cost.usage);
        match self.claims.get_mut(&pool).and_then(|claims| claims[when].get_mut(workflow)) {
            Some(claim) => *claim += &usage,
            None if self.claim_count < MAX_CLAIMS => {
                self.claim_count += 1;
                self.claims.entry(pool).or_default()[when].insert(workflow.clone(), usage);
            }
            None => {}
        }
    }
}

/// A daemon whose table is full speaks of `other`, but none can speak for the kernel.
fn workflow_for(daemon: &Daemon, name: &str) -> anyhow::Result<Workflow> {
    Ok(match name {
        "" => daemon.own.clone(),
        "other" => Workflow::other(),
        _ => Workflow::chosen(name)?,
    })
}
