//! The packets of requests that wait in a netfilter queue for their tenant's limit.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tenantry_probes::{FlowId, HeldFlows, TenantId, TenantLimits};

use crate::netfilter::{Queue, Verdict};
use crate::observe::probes::Probes;
use crate::throttle::wakeup::Wakeup;

/// Further requests pass. This leaves half of a queue to the network limits.
const MAX_PACKETS: usize = 1 << 15;

/// A request's packets, with those that TCP has sent again meanwhile.
struct Request {
    tenant: TenantId,
    flows: HeldFlows,
    packets: Vec<(Weak<Queue>, u32)>,
}

#[derive(Default)]
struct Requests {
    by_flow: HashMap<FlowId, Request>,
    packets: usize,
    /// Those that the releaser has yet to learn of.
    new: Vec<(FlowId, TenantId)>,
}

/// Shared by the thread that reads the queues and the one that releases requests. Its descriptor is
/// readable once the latter has been woken.
pub struct HeldPackets {
    requests: Mutex<Requests>,
    limits: Option<Arc<TenantLimits>>,
    wakeup: Wakeup,
}

impl HeldPackets {
    pub fn new(probes: &Probes) -> std::io::Result<Self> {
        Ok(Self {
            requests: Mutex::default(),
            limits: probes.tenants.as_ref().ok().map(|probe| probe.limits.clone()),
            wakeup: Wakeup::new()?,
        })
    }

    /// Whether any request may be held.
    pub fn is_in_force(&self, now: Duration) -> bool {
        self.limits.as_ref().is_some_and(|limits| limits.is_in_force(now))
    }

    /// Takes a queued packet, if it is a held request's.
    pub fn hold(&self, flows: &HeldFlows, flow: FlowId, queue: &Arc<Queue>, packet: u32) -> bool {
        if !self.is_in_force(tenantry_probes::kernel_now()) {
            return false;
        }
        let Requests { by_flow, packets, new } = &mut *self.requests.lock();
        let Some(tenant) = flows.tenant(&flow) else { return false };
        if *packets >= MAX_PACKETS {
            flows.release(&flow, tenant);
            return false;
        }
        let request = by_flow.entry(flow).or_insert_with(|| {
            if new.is_empty() {
                self.wake();
            }
            new.push((flow, tenant));
            Request { tenant, flows: flows.clone(), packets: Vec::new() }
        });
        request.packets.push((Arc::downgrade(queue), packet));
        *packets += 1;
        true
    }

    pub fn wake(&self) {
        self.wakeup.wake();
    }

    /// Makes the descriptor unreadable again.
    pub fn acknowledge(&self) {
        self.wakeup.clear();
    }

    /// The requests that have come since the last call.
    pub fn take_new(&self) -> Vec<(FlowId, TenantId)> {
        std::mem::take(&mut self.requests.lock().new)
    }

    pub fn release(&self, flow: &FlowId) {
        let mut requests = self.requests.lock();
        let Some(Request { tenant, flows, packets }) = requests.by_flow.remove(flow) else {
            return;
        };
        requests.packets -= packets.len();
        // First, or the reply might find the connection still held.
        flows.release(flow, tenant);
        drop(requests);
        for (queue, id) in packets {
            // A queue that has closed has let its packets go. If this fails, TCP sends them again.
            if let Some(queue) = queue.upgrade() {
                queue.send_verdicts([Verdict { id, accepts: true }].into_iter()).ok();
            }
        }
    }
}

impl AsFd for HeldPackets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}
