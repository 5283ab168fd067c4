//! Each thread's current workflow, and the attribution of what the thread uses.
//!
//! At a change of workflow, the one that leaves is charged with what the thread has used since the
//! last change. Asking the kernel takes a system call, which costs ten times what we can afford.
//! But the probes count in the thread's slot whenever it leaves its CPU or uses a disk. While that
//! count stands still, the thread has been running, and the wall clock tells for how long.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tenantry_meter_link::{CounterMap, ThreadSlot};
use tenantry_model::Counter::{self, *};

use crate::account::{Account, AccountId};
use crate::weak_list::WeakList;
use crate::{Workflow, clock, link_state};

/// For how long the wall clock may stand in. It runs on while a hypervisor has the CPU.
const TRUST_NS: u64 = 100_000;
/// The reporter leaves less than this to the thread, which may be counting it without the lock.
const LEAST_FOR_REPORTER_NS: u64 = 10 * TRUST_NS;
/// In place of an account's ID.
const BATCH: u64 = u64::MAX;

const DISK_COUNTERS: [Counter; 7] = [
    DiskReadBytes,
    DiskWriteBytes,
    DiskReads,
    DiskWrites,
    DiskReadLatency,
    DiskWriteLatency,
    DiskService,
];

static THREADS: WeakList<Shared> = WeakList::new();

thread_local! {
    static LOCAL: RefCell<Local> = RefCell::new(Local::new());
}

struct Local {
    current: Workflow,
    shared: Arc<Shared>,
    slot: Option<Arc<ThreadSlot>>,
    /// When the kernel was last asked, the CPU time that it told, and the slot's count then.
    read_at: u64,
    cpu_then: u64,
    events_then: u64,
}

/// What the reporter needs in order to charge a scope that lasts long.
struct Shared {
    thread_id: u64,
    serving: AtomicU64,
    /// The thread's CPU time up to which workflows have been charged. 0 is not known yet.
    cpu_charged: AtomicU64,
    state: Mutex<Accounting>,
}

#[derive(Default)]
struct Accounting {
    slot: Option<Arc<ThreadSlot>>,
    wait_charged: u64,
    batch: Workflow,
}

/// Does `work` with `workflow` lent to this thread, which spares a future a clone at each poll.
#[inline]
pub fn serve<T>(workflow: &mut Workflow, work: impl FnOnce() -> T) -> T {
    struct RestoreGuard<'a>(&'a mut Workflow);
    impl Drop for RestoreGuard<'_> {
        #[inline]
        fn drop(&mut self) {
            swap(self.0);
        }
    }
    swap(workflow);
    let _guard = RestoreGuard(workflow);
    work()
}

/// A thread that is ending has no workflow any more.
#[inline]
fn swap(other: &mut Workflow) {
    LOCAL.try_with(|local| local.borrow_mut().swap(other)).ok();
}

#[inline]
pub fn with_current<T>(look: impl Fn(&Workflow) -> T) -> T {
    let seen = LOCAL.try_with(|local| look(&local.borrow().current));
    seen.unwrap_or_else(|_| look(&Workflow::default()))
}

/// Charges what the current workflow has used so far, as a change of workflow would.
pub fn catch_up() {
    serve(&mut Workflow::default(), || ());
}

impl Local {
    fn new() -> Self {
        let shared = THREADS.insert(Shared {
            thread_id: rustix::thread::gettid().as_raw_pid() as u64,
            serving: 0.into(),
            cpu_charged: 0.into(),
            state: Mutex::default(),
        });
        shared.assign_slot(&mut shared.state.lock(), link_state::counter_map().as_ref());
        let current = Workflow::default();
        let mut local =
            Self { current, shared, slot: None, read_at: 0, cpu_then: 0, events_then: 0 };
        local.read_kernel(&Workflow::default());
        local
    }

    #[inline]
    fn swap(&mut self, next: &mut Workflow) {
        // In this order, a switch before the reading of the clock is always noticed.
        let elapsed = clock::nanos().wrapping_sub(self.read_at);
        let events = self.slot.as_ref().map(|slot| slot.events());
        match next.id() {
            Some(id) if elapsed < TRUST_NS && events.is_none_or(|now| now == self.events_then) => {
                let (cpu, charged) =
                    (self.cpu_then + elapsed, self.shared.cpu_charged.load(Relaxed));
                if charged != 0 && cpu > charged && events.is_some() {
                    self.shared.cpu_charged.store(cpu, Relaxed);
                    self.current.charge_cpu(cpu - charged, 0);
                }
                self.shared.serving.store(id, Relaxed);
            }
            _ => self.read_kernel(next),
        }
        mem::swap(&mut self.current, next);
    }

    #[cold]
    fn read_kernel(&mut self, next: &Workflow) {
        let mut state = self.shared.state.lock();
        self.slot.clone_from(&state.slot);
        if let Some(slot) = &self.slot {
            self.events_then = slot.events();
            // This makes the scheduler count, and so brings the slot up to date as well.
            let cpu = clock_gettime(ClockId::ThreadCPUTime);
            self.cpu_then = cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64;
        }
        self.read_at = clock::nanos();
        if let Some(slot) = &self.slot {
            self.shared.charge_cpu(&mut state, [self.cpu_then, slot.cpu()[1]], &self.current);
            slot.take_disks(|device, counts| charge_disk(&self.current, device, counts));
            slot.make_room_for_disks();
        }
        state.batch = if next.id().is_none() { next.clone() } else { Workflow::default() };
        self.shared.serving.store(next.id().unwrap_or(BATCH), Relaxed);
    }
}

impl Shared {
    fn assign_slot(&self, state: &mut Accounting, map: Option<&Arc<CounterMap>>) {
        if state.slot.as_ref().zip(map).is_none_or(|(slot, map)| !slot.is_on(map)) {
            state.slot = map.and_then(|map| map.claim_thread_slot(self.thread_id)).map(Arc::new);
            self.cpu_charged.store(0, Relaxed);
        }
    }

    fn charge_cpu(&self, state: &mut Accounting, [cpu, wait]: [u64; 2], workflow: &Workflow) {
        let (charged, waited) = (self.cpu_charged.fetch_max(cpu, Relaxed), state.wait_charged);
        state.wait_charged = wait.max(waited);
        if charged != 0 {
            workflow.charge_cpu(cpu.saturating_sub(charged), wait.saturating_sub(waited));
        }
    }
}

fn charge_disk(workflow: &Workflow, device: u32, counts: [u64; 7]) {
    workflow.charge_transfer(device, &DISK_COUNTERS.into_iter().zip(counts).collect());
}

/// Gives every thread a slot in `map`, and charges the scopes that have lasted long.
pub fn collect_all(map: Option<&Arc<CounterMap>>, accounts: &HashMap<AccountId, Arc<Account>>) {
    for thread in THREADS.members() {
        let mut state = thread.state.lock();
        thread.assign_slot(&mut state, map);
        let Some(slot) = state.slot.clone() else { continue };
        let serving = |state: &Accounting| match thread.serving.load(Relaxed) {
            0 => Some(Workflow::default()),
            BATCH => Some(state.batch.clone()),
            id => accounts.get(&id).cloned().map(Workflow::of),
        };
        // One that is newer than `accounts` waits for the next report.
        if serving(&state).is_none() {
            continue;
        }
        // A thread that has used this much, or a disk, needs the lock for its next change. So the
        // workflow that it serves after we have seen the use is the one that caused it.
        let cpu = slot.cpu();
        if cpu[0] > thread.cpu_charged.load(Relaxed) + LEAST_FOR_REPORTER_NS
            && let Some(workflow) = serving(&state)
        {
            thread.charge_cpu(&mut state, cpu, &workflow);
        }
        slot.take_disks(|device, counts| {
            charge_disk(&serving(&state).unwrap_or_default(), device, counts);
        });
    }
}
