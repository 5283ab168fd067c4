//! The inside of a `Queue`: a FIFO for each workflow, served round-robin unless it is held back.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::sync::Weak;
use std::time::Duration;

use super::{Recorder, Waiting};
use crate::account::AccountId;
use crate::throttle::Admission;
use crate::{ControlPoint, Workflow, clock};

/// Batches share the queue that has no ID.
type QueueId = Option<AccountId>;

pub struct Entry<T> {
    pub value: T,
    pub amount: u64,
    pub workflow: Workflow,
    /// None while it is a limit that keeps it here, since that says nothing about the queue.
    pub waiting: Option<Waiting>,
    /// Once this is gone, nobody wants the entry, and it leaves without paying.
    pub caller: Option<Weak<()>>,
}

struct WorkflowQueue<T> {
    entries: VecDeque<Entry<T>>,
    /// The first entry's.
    admission: Admission,
    /// From when it is first held back until it is empty or its limits are lifted.
    is_throttled: bool,
}

pub struct FairQueue<T> {
    /// None is empty, and each is in `ready` or in `held_back`.
    queues: HashMap<QueueId, WorkflowQueue<T>>,
    ready: VecDeque<QueueId>,
    held_back: BinaryHeap<Reverse<(Duration, QueueId)>>,
    of_tenant: HashMap<String, usize>,
    room: usize,
}

fn tenant_of(workflow: &Workflow) -> &str {
    workflow.name().and_then(|name| name.split('/').next()).unwrap_or_default()
}

impl<T> FairQueue<T> {
    pub fn new(capacity: usize) -> Self {
        let (queues, ready, held_back, of_tenant) = Default::default();
        Self { queues, ready, held_back, of_tenant, room: capacity }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// A tenant may have as many entries as there is room left, so the fuller the queue, the
    /// less its heaviest user may add.
    pub fn has_room_for(&self, workflow: &Workflow) -> bool {
        self.of_tenant.get(tenant_of(workflow)).unwrap_or(&0) < &self.room
    }

    /// Adds an entry that there is room for, and says whether it might be taken now.
    pub fn push(&mut self, mut entry: Entry<T>, recorder: &Recorder) -> bool {
        self.room -= 1;
        let tenant = tenant_of(&entry.workflow);
        match self.of_tenant.get_mut(tenant) {
            Some(count) => *count += 1,
            None => _ = self.of_tenant.insert(tenant.into(), 1),
        }
        let queue = self.queues.entry(entry.workflow.id()).or_insert_with_key(|id| {
            self.ready.push_back(*id);
            WorkflowQueue {
                entries: VecDeque::new(),
                admission: Admission::default(),
                is_throttled: false,
            }
        });
        entry.waiting = (!queue.is_throttled).then(|| recorder.wait_for(entry.workflow.clone()));
        queue.entries.push_back(entry);
        !queue.is_throttled
    }

    /// The next entry, or else how long until one that is held back may be ready.
    pub fn pop(
        &mut self,
        point: Option<&ControlPoint>,
        recorder: &Recorder,
    ) -> Result<Entry<T>, Option<Duration>> {
        let now = clock::now();
        while let Some(Reverse((_, id))) = self.held_back.peek().filter(|next| next.0.0 <= now) {
            self.ready.push_back(*id);
            self.held_back.pop();
        }
        while let Some(id) = self.ready.pop_front() {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            if let Err(delay) = point.map_or(Ok(()), |point| queue.pass(point, recorder)) {
                self.held_back.push(Reverse((now + delay, id)));
                continue;
            }
            let Some(entry) = queue.entries.pop_front() else { continue };
            if queue.entries.is_empty() {
                self.queues.remove(&id);
            } else {
                self.ready.push_back(id);
            }
            self.room += 1;
            match self.of_tenant.get_mut(tenant_of(&entry.workflow)) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.of_tenant.remove(tenant_of(&entry.workflow)),
            }
            return Ok(entry);
        }
        Err(self.held_back.peek().map(|Reverse((until, _))| *until - now))
    }
}

impl<T> WorkflowQueue<T> {
    fn pass(&mut self, point: &ControlPoint, recorder: &Recorder) -> Result<(), Duration> {
        let Some(Entry { workflow, amount, caller, .. }) = self.entries.front() else {
            return Ok(());
        };
        if caller.as_ref().is_some_and(|caller| caller.strong_count() == 0) {
            self.admission = Admission::default();
            return Ok(());
        }
        let (outcome, is_throttled) = match point.limited(workflow) {
            Some(account) => {
                let outcome = point.try_pass(account, &mut self.admission, *amount);
                (outcome, outcome.is_err() || self.is_throttled)
            }
            None => {
                self.admission = Admission::default();
                point.charge_to(workflow, *amount);
                (Ok(()), false)
            }
        };
        if std::mem::replace(&mut self.is_throttled, is_throttled) != is_throttled {
            for entry in &mut self.entries {
                entry.waiting = (!is_throttled).then(|| recorder.wait_for(entry.workflow.clone()));
            }
        }
        outcome
    }
}
