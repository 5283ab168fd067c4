//! Each thread's current workflow, and the dealing out of what the thread uses.
//!
//! At a change of workflow, the one that leaves is charged with what the thread has used since the
//! last change. Asking the kernel takes a system call, which costs ten times what we can afford.
//! But the probes count on the thread's seat whenever it leaves its CPU or uses a disk. While that
//! count stands still, the thread has been running, and the wall clock tells for how long.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tenantry_meter_link::{Board, ThreadSeat};
use tenantry_model::Counter::{self, *};

use crate::account::{Account, AccountId};
use crate::roster::Roster;
use crate::{Workflow, clock, link};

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

static THREADS: Roster<Shared> = Roster::new();

thread_local! {
    static LOCAL: RefCell<Local> = RefCell::new(Local::new());
}

struct Local {
    current: Workflow,
    shared: Arc<Shared>,
    seat: Option<Arc<ThreadSeat>>,
    /// When the kernel was last asked, the CPU time that it told, and the seat's count then.
    asked_at: u64,
    cpu_then: u64,
    events_then: u64,
}

/// What the reporter needs in order to charge a scope that lasts long.
struct Shared {
    thread_id: u64,
    serving: AtomicU64,
    /// The thread's CPU time up to which workflows have been charged. 0 is not known yet.
    cpu_charged: AtomicU64,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    seat: Option<Arc<ThreadSeat>>,
    wait_charged: u64,
    batch: Workflow,
}

/// Does `work` with `workflow` lent to this thread, which spares a future a clone at each poll.
#[inline]
pub fn serve<T>(workflow: &mut Workflow, work: impl FnOnce() -> T) -> T {
    struct Loan<'a>(&'a mut Workflow);
    impl Drop for Loan<'_> {
        #[inline]
        fn drop(&mut self) {
            swap(self.0);
        }
    }
    swap(workflow);
    let _loan = Loan(workflow);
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
        let shared = THREADS.enlist(Shared {
            thread_id: rustix::thread::gettid().as_raw_pid() as u64,
            serving: 0.into(),
            cpu_charged: 0.into(),
            books: Mutex::default(),
        });
        shared.reseat(&mut shared.books.lock(), link::board().as_ref());
        let current = Workflow::default();
        let mut local =
            Self { current, shared, seat: None, asked_at: 0, cpu_then: 0, events_then: 0 };
        local.ask_kernel(&Workflow::default());
        local
    }

    #[inline]
    fn swap(&mut self, next: &mut Workflow) {
        // In this order, a switch before the reading of the clock is always noticed.
        let elapsed = clock::nanos().wrapping_sub(self.asked_at);
        let events = self.seat.as_ref().map(|seat| seat.events());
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
            _ => self.ask_kernel(next),
        }
        mem::swap(&mut self.current, next);
    }

    #[cold]
    fn ask_kernel(&mut self, next: &Workflow) {
        let mut books = self.shared.books.lock();
        self.seat.clone_from(&books.seat);
        if let Some(seat) = &self.seat {
            self.events_then = seat.events();
            // This makes the scheduler count, and so brings the seat up to date as well.
            let cpu = clock_gettime(ClockId::ThreadCPUTime);
            self.cpu_then = cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64;
        }
        self.asked_at = clock::nanos();
        if let Some(seat) = &self.seat {
            self.shared.charge_cpu(&mut books, [self.cpu_then, seat.cpu()[1]], &self.current);
            seat.take_disks(|device, counts| charge_disk(&self.current, device, counts));
            seat.make_room_for_disks();
        }
        books.batch = if next.id().is_none() { next.clone() } else { Workflow::default() };
        self.shared.serving.store(next.id().unwrap_or(BATCH), Relaxed);
    }
}

impl Shared {
    fn reseat(&self, books: &mut Books, board: Option<&Arc<Board>>) {
        if books.seat.as_ref().zip(board).is_none_or(|(seat, board)| !seat.is_on(board)) {
            books.seat = board.and_then(|board| board.seat_thread(self.thread_id)).map(Arc::new);
            self.cpu_charged.store(0, Relaxed);
        }
    }

    fn charge_cpu(&self, books: &mut Books, [cpu, wait]: [u64; 2], workflow: &Workflow) {
        let (charged, waited) = (self.cpu_charged.fetch_max(cpu, Relaxed), books.wait_charged);
        books.wait_charged = wait.max(waited);
        if charged != 0 {
            workflow.charge_cpu(cpu.saturating_sub(charged), wait.saturating_sub(waited));
        }
    }
}

fn charge_disk(workflow: &Workflow, device: u32, counts: [u64; 7]) {
    workflow.charge_transfer(device, &DISK_COUNTERS.into_iter().zip(counts).collect());
}

/// Seats every thread on `board`, and charges the scopes that have lasted long.
pub fn visit_all(board: Option<&Arc<Board>>, accounts: &HashMap<AccountId, Arc<Account>>) {
    for thread in THREADS.members() {
        let mut books = thread.books.lock();
        thread.reseat(&mut books, board);
        let Some(seat) = books.seat.clone() else { continue };
        let serving = |books: &Books| match thread.serving.load(Relaxed) {
            0 => Some(Workflow::default()),
            BATCH => Some(books.batch.clone()),
            id => accounts.get(&id).cloned().map(Workflow::of),
        };
        // One that is newer than `accounts` waits for the next visit.
        if serving(&books).is_none() {
            continue;
        }
        // A thread that has used this much, or a disk, needs the lock for its next change. So the
        // workflow that it serves after we have seen the use is the one that caused it.
        let cpu = seat.cpu();
        if cpu[0] > thread.cpu_charged.load(Relaxed) + LEAST_FOR_REPORTER_NS
            && let Some(workflow) = serving(&books)
        {
            thread.charge_cpu(&mut books, cpu, &workflow);
        }
        seat.take_disks(|device, counts| {
            charge_disk(&serving(&books).unwrap_or_default(), device, counts);
        });
    }
}
