//! The queues that exist, as the threads of network limits share them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::event::epoll;
use tenantry_probes::NamespaceId;

use crate::netfilter::Queue;

/// Never used twice, unlike the number of a namespace or the IDs of its packets.
pub type QueueId = u64;

pub struct Queues {
    /// Reports the ID of each queue that has packets to read.
    pub epoll: OwnedFd,
    open: Mutex<HashMap<QueueId, (NamespaceId, Arc<Queue>)>>,
    /// Why the kernel can have no queue at all.
    pub unsupported: Mutex<Option<String>>,
    /// Why a namespace that needs a queue has none.
    pub failures: Mutex<BTreeMap<NamespaceId, String>>,
    /// Whether the kernel is being checked, or a queue opened.
    pub are_opening: AtomicBool,
    /// Somebody else may have deleted any of them.
    pub need_reopening: AtomicBool,
    pub are_closing: AtomicBool,
}

impl Queues {
    pub fn new() -> std::io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let (open, unsupported, failures, need_reopening, are_closing) = Default::default();
        let are_opening = true.into();
        Ok(Self { epoll, open, unsupported, failures, are_opening, need_reopening, are_closing })
    }

    pub fn is_empty(&self) -> bool {
        self.open.lock().is_empty()
    }

    pub fn get(&self, id: QueueId) -> Option<(NamespaceId, Arc<Queue>)> {
        self.open.lock().get(&id).cloned()
    }

    pub fn add(&self, id: QueueId, namespace: NamespaceId, queue: Queue) -> std::io::Result<()> {
        let mut open = self.open.lock();
        epoll::add(&self.epoll, &queue, epoll::EventData::new_u64(id), epoll::EventFlags::IN)?;
        open.insert(id, (namespace, Arc::new(queue)));
        Ok(())
    }

    pub fn remove(&self, id: QueueId) -> Option<Arc<Queue>> {
        let (_, queue) = self.open.lock().remove(&id)?;
        // Closing the socket would do the same, but another process may have a copy of it.
        epoll::delete(&self.epoll, &queue).ok();
        Some(queue)
    }
}
