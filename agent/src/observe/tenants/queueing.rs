//! A server's threads as a resource. A request that waits in its socket while an event loop serves
//! others is in no run queue, so it would not show as a wait for a CPU.

use foldhash::HashMap;
use tenantry_model::{Label, Stat, Stats, Workflow};

/// What each workflow has had of each server that is split by client, in one reading.
#[derive(Default)]
pub struct Queueing(HashMap<Workflow, Vec<(Workflow, u64, u64)>>);

impl Queueing {
    pub fn add(&mut self, server: &Workflow, workflow: &Workflow, cpu_ns: u64, queued_ns: u64) {
        self.0.entry(server.clone()).or_default().push((workflow.clone(), cpu_ns, queued_ns));
    }

    /// Records it for the servers whose threads are shared.
    pub fn record(self, stats: &mut Stats) {
        for (server, users) in self.0 {
            let resource = Label::of_server(&server);
            let is_shared = users.iter().any(|(.., queued_ns)| *queued_ns > 0);
            for (workflow, cpu_ns, queued_ns) in users.into_iter().filter(|_| is_shared) {
                stats.add(workflow.clone(), Stat::Wait(resource.clone()), queued_ns);
                stats.add(workflow.clone(), Stat::Hold(resource.clone()), cpu_ns);
                stats.add(workflow, Stat::Load(resource.clone()), cpu_ns);
            }
        }
    }
}
