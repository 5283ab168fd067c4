//! Starts the threads that serve network limits, and stops them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};

use anyhow::Context;
use tenantry_probes::{NamespaceId, NetworkProbe};

use super::provisioner::Provisioner;
use super::queues::Queues;
use super::shaper::Shaper;
use crate::throttle::tenants::HeldPackets;
use crate::undo::Journal;

/// Work waits for these threads, so they should not wait for the workloads.
const NICENESS: i32 = -10;

pub struct Threads {
    queues: Arc<Queues>,
    threads: Vec<JoinHandle<()>>,
}

impl Threads {
    pub fn start(
        probe: &mut NetworkProbe,
        journal: &Journal,
        held: &Arc<HeldPackets>,
    ) -> anyhow::Result<Self> {
        let queues = Arc::new(Queues::new()?);
        let (flows, namespaces) = probe.take_queue_maps().context("they were started before")?;
        let buckets = probe.buckets.reader().clone();
        let shaper = Shaper::new(flows, buckets.clone(), queues.clone(), held.clone());
        let provisioner =
            Provisioner::new(namespaces, buckets, queues.clone(), held.clone(), journal.clone());

        let mut started = Self { queues, threads: Vec::new() };
        started.threads.push(spawn("net-shaper", || shaper.run())?);
        started.threads.push(spawn("net-queues", || provisioner.run())?);
        Ok(started)
    }

    /// Why no packet can be queued anywhere.
    pub fn failure(&self) -> Option<String> {
        let has_died = self.threads.iter().any(JoinHandle::is_finished);
        let death = has_died.then(|| "a thread of the agent has died; restart it".into());
        death.or_else(|| self.queues.unsupported.lock().clone())
    }

    pub fn is_opening_queues(&self) -> bool {
        self.queues.are_opening.load(Relaxed)
    }

    /// Why none can be queued in this namespace.
    pub fn failure_in(&self, namespace: NamespaceId) -> Option<String> {
        self.queues.failures.lock().get(&namespace).cloned()
    }

    /// Has every queue closed, and opened again if it is still needed.
    pub fn reopen_queues(&self) {
        self.queues.need_reopening.store(true, Relaxed);
    }
}

pub fn spawn(
    name: &'static str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    Builder::new().name(name.into()).spawn(move || {
        if let Err(error) = rustix::process::setpriority_process(None, NICENESS) {
            tracing::warn!("the thread {name} has normal priority (CAP_SYS_NICE): {error}");
        }
        work();
    })
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.queues.are_closing.store(true, Relaxed);
    }
}
