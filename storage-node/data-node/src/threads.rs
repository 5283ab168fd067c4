//! A thread for each transfer, so that a throttled one delays no other, and bounds on how many.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tenantry_hdfs::{Kind, Result, ensure};
use tenantry_meter::Workflow;

const MAX_THREADS: usize = 4096;
/// So that one tenant, whose transfers pile up under a limit, leaves room for the rest.
const MAX_PER_TENANT: usize = 1024;

#[derive(Clone, Default)]
pub struct Threads(Arc<Mutex<HashMap<Counter, usize>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Counter {
    /// All the threads.
    Total,
    /// The transfers of one top-level workflow.
    Tenant(String),
}

pub struct Permit(Threads, Counter);

impl Threads {
    pub fn count(&self) -> usize {
        self.0.lock().get(&Counter::Total).copied().unwrap_or(0)
    }

    /// Runs `work` on a new thread, in the current workflow.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let permit = self.take(Counter::Total, MAX_THREADS)?;
        let work = tenantry_meter::bind(move || (work(), drop(permit)));
        Ok(thread::Builder::new().name("transfer".into()).spawn(work).map(drop)?)
    }

    /// Counts a transfer of the current workflow.
    pub fn take_for_tenant(&self) -> Result<Permit> {
        let workflow = Workflow::current();
        let tenant = workflow.name().and_then(|name| name.split('/').next()).unwrap_or_default();
        self.take(Counter::Tenant(tenant.into()), MAX_PER_TENANT)
    }

    fn take(&self, counter: Counter, max: usize) -> Result<Permit> {
        let mut counts = self.0.lock();
        let count = counts.entry(counter.clone()).or_default();
        ensure!(*count < max, Kind::Busy, "this node has {max} such transfers already");
        *count += 1;
        Ok(Permit(self.clone(), counter))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.1)),
        }
    }
}
