//! The thread that lets held requests go on: it continues stopped backends, thaws threads and
//! accepts queued packets. The probes hold nothing unless it renews their lease.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, ensure};
use foldhash::{HashMap, HashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tenantry_probes::{
    FlowId, Owner, Pause, PauseKind, Pauses, Sleeper, TenantId, TenantLimits, TenantProbe,
    kernel_now,
};

use super::HeldPackets;
use super::costs::Costs;
use super::freezer::Freezer;
use super::inversion::{Need, Sleep, is_awaited, need_of};
use super::waiters::{MAX_HOLD, SHORT_HOLD, STEP, Waiter, Waiters};
use crate::host::cgroupfs::Pid;
use crate::host::postgresql;
use crate::throttle::network::threads::spawn;
use crate::tree::CgroupId;
use crate::undo::Journal;

const LEASE: Duration = Duration::from_secs(2);
const RENEW_EVERY: Duration = Duration::from_millis(100);
/// How often all that wait are looked at, unless one was stopped halfway.
const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// The guardian acts some seconds later still.
const STUCK_AFTER: Duration = Duration::from_secs(2);
/// How long a request that somebody waits for may run before it is looked at again.
const SPARE_FOR: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Backend(Pid),
    Thread(Pid),
    Packets(FlowId),
}

#[derive(Default)]
struct Flags {
    is_needed: AtomicBool,
    is_stopping: AtomicBool,
    /// In seconds of the kernel's clock.
    alive_at: AtomicU64,
}

/// The engine's end.
pub struct Releaser {
    thread: JoinHandle<()>,
    flags: Arc<Flags>,
    held: Arc<HeldPackets>,
}

struct Worker {
    kernel: Arc<TenantLimits>,
    pauses: Pauses,
    held: Arc<HeldPackets>,
    freezer: Freezer,
    journal: Journal,
    flags: Arc<Flags>,
    waiters: Waiters<Request>,
    costs: Costs,
    /// When each backend or thread that was stopped halfway has last gone on.
    resumed_at: HashMap<Pid, Duration>,
    /// The tenants whose requests run on because somebody waits, with their servers.
    spared: HashSet<(CgroupId, TenantId)>,
    /// Until when some request counts as stopped halfway.
    halfway_until: Duration,
    reviewed_at: Duration,
}

impl Releaser {
    pub fn start(
        probe: &mut TenantProbe,
        held: Arc<HeldPackets>,
        freezer: Freezer,
        journal: Journal,
    ) -> anyhow::Result<Self> {
        let (flags, waiters, costs, resumed_at, spared, halfway_until, reviewed_at) =
            Default::default();
        let (kernel, pauses) =
            (probe.limits.clone(), probe.take_pauses().context("it ran before")?);
        let worker = Worker {
            kernel,
            pauses,
            held: held.clone(),
            freezer,
            journal,
            flags,
            waiters,
            costs,
            resumed_at,
            spared,
            halfway_until,
            reviewed_at,
        };
        let flags = worker.flags.clone();
        let thread = spawn("tenant-limits", || worker.run()).context("cannot start a thread")?;
        Ok(Self { thread, flags, held })
    }

    /// Says whether there are limits. Fails if the thread has died, since only the undo journal can
    /// continue the backends then.
    pub fn set_needed(&self, is_needed: bool) -> anyhow::Result<()> {
        ensure!(!self.thread.is_finished(), "the thread that releases held requests has died");
        if self.flags.is_needed.swap(is_needed, Relaxed) != is_needed {
            self.held.wake();
        }
        Ok(())
    }

    /// Only while there are limits does the thread wake up by itself.
    pub fn is_stuck(&self) -> bool {
        kernel_now() > Duration::from_secs(self.flags.alive_at.load(Relaxed) + 1) + STUCK_AFTER
    }

    pub fn stop(self) {
        self.flags.is_stopping.store(true, Relaxed);
        self.held.wake();
        self.thread.join().ok();
    }
}

impl Worker {
    fn run(mut self) {
        let mut renew_at = Duration::ZERO;
        loop {
            // Before the flags are read, so that a later change of theirs ends the next poll.
            self.held.acknowledge();
            let now = kernel_now();
            self.flags.alive_at.store(now.as_secs(), Relaxed);
            let is_stopping = self.flags.is_stopping.load(Relaxed);
            let is_needed = self.flags.is_needed.load(Relaxed) && !is_stopping;
            if now >= renew_at || !is_needed {
                // During a replay, and until the agent has taken note of it, nothing is held.
                let may_hold = is_needed && self.journal.try_lock().is_ok_and(|it| it.is_some());
                self.kernel.renew(if may_hold { now + LEASE } else { Duration::ZERO });
                renew_at = if is_needed { now + RENEW_EVERY } else { now };
            }
            self.receive(now);
            if self.kernel.is_in_force(now) {
                self.step(now);
            } else {
                let all = std::mem::take(&mut self.waiters).extract(|_, _| true);
                self.spared.clear();
                self.release(all, now);
            }
            if is_stopping {
                return;
            }
            if self.waiters.is_empty() && self.spared.is_empty() {
                let timeout = Timespec::try_from(RENEW_EVERY).ok().filter(|_| is_needed);
                let (pauses, held) = (&self.pauses, &*self.held);
                let mut ready =
                    [PollFd::new(pauses, PollFlags::IN), PollFd::new(held, PollFlags::IN)];
                poll(&mut ready, timeout.as_ref()).ok();
            } else {
                std::thread::sleep(STEP);
            }
        }
    }

    fn receive(&mut self, now: Duration) {
        for (flow, tenant) in self.held.take_new() {
            self.add(Request::Packets(flow), self.kernel.server_of(tenant), tenant, None, now);
        }
        let mut max_holds = HashMap::default();
        while let Some(Pause { kind, thread, owner }) = self.pauses.next_event() {
            let (backend, server) = (Request::Backend(thread), owner.cgroup().unwrap_or_default());
            let tenant = if let Owner::Tenant(_, id) = owner { id } else { TenantId::OTHERS };
            let ran_since = Some(self.resumed_at.get(&thread).copied().unwrap_or_default());
            match kind {
                PauseKind::BeforeRequest => self.add(backend, server, tenant, None, now),
                PauseKind::InRequest => self.add(backend, server, tenant, ran_since, now),
                PauseKind::IsEnding => _ = max_holds.insert(thread, Duration::ZERO),
                // Not at once, since any role can have notices sent to its own backends.
                PauseKind::GotNotice => _ = max_holds.entry(thread).or_insert(SHORT_HOLD),
                PauseKind::LongQuery => {
                    if self.kernel.is_in_force(now) && self.freezer.freeze(thread) {
                        self.add(Request::Thread(thread), server, tenant, ran_since, now);
                    }
                }
            }
        }
        for waiter in self.waiters.iter_mut().take_while(|_| !max_holds.is_empty()) {
            if let Request::Backend(pid) = waiter.request
                && let Some(most) = max_holds.get(&pid)
            {
                waiter.max_hold = waiter.max_hold.min(*most);
            }
        }
    }

    fn add(
        &mut self,
        request: Request,
        server: CgroupId,
        tenant: TenantId,
        ran_since: Option<Duration>,
        now: Duration,
    ) {
        let max_hold = if ran_since.is_some() { SHORT_HOLD } else { MAX_HOLD };
        if ran_since.is_some() {
            self.halfway_until = now + max_hold;
        }
        let waiter = Waiter { request, server, tenant, since: now, max_hold, ran_since };
        self.waiters.add(self.kernel.of(tenant).collect(), waiter);
    }

    fn step(&mut self, now: Duration) {
        let is_urgent = now < self.halfway_until || !self.spared.is_empty();
        if is_urgent || (now >= self.reviewed_at + REVIEW_EVERY && !self.waiters.is_empty()) {
            self.review(now);
        }
        let Self { kernel, costs, waiters, .. } = self;
        let cost = |&Waiter { tenant, ran_since, .. }: &Waiter<_>| {
            // A task that wakes preempts others, so a long request runs seldom and for longer.
            let saved = |limit| ran_since.map_or(Duration::ZERO, |_| kernel.burst(limit) / 3);
            let is_in_debt = kernel.of(tenant).any(|it| kernel.due_at(it) + saved(it) > now);
            let highest = kernel.of(tenant).map(|limit| costs.of(limit, kernel, now)).max();
            (!is_in_debt).then_some(highest.unwrap_or_default())
        };
        let released = waiters.step(now, cost);
        self.release(released, now);
    }

    /// Lets those go that have waited too long, or that somebody waits for.
    fn review(&mut self, now: Duration) {
        self.reviewed_at = now;
        let Self { kernel, spared, waiters, .. } = self;
        let sleep = |Sleeper { since, owner, may_wait_for_lock }| {
            let limits = match owner {
                Owner::Tenant(_, tenant) => kernel.of(tenant).collect(),
                _ => Vec::new(),
            };
            Some(Sleep { server: owner.cgroup()?, limits, since, may_wait_for_lock })
        };
        let sleeps: Vec<_> = kernel.sleepers().filter_map(sleep).collect();
        spared.retain(|(server, id)| is_awaited(*server, &kernel.of(*id).collect(), &sleeps, now));
        let released = waiters.extract(|limits, waiter| {
            let need = need_of(limits, waiter, &sleeps, now);
            spared.extend((need == Some(Need::Finish)).then_some((waiter.server, waiter.tenant)));
            need.is_some() || now >= waiter.since + waiter.max_hold
        });
        spared.iter().for_each(|(_, tenant)| kernel.spare(*tenant, now + SPARE_FOR));
        self.resumed_at.retain(|_, at| now < *at + SHORT_HOLD);
        self.release(released, now);
    }

    fn release(&mut self, waiters: Vec<Waiter<Request>>, now: Duration) {
        for Waiter { request, tenant, since, ran_since, .. } in waiters {
            self.kernel.count_hold(tenant, now.saturating_sub(since));
            let (thread, outcome) = match request {
                Request::Packets(flow) => {
                    self.held.release(&flow);
                    continue;
                }
                Request::Backend(pid) => (pid, postgresql::resume(pid)),
                Request::Thread(thread) => (thread, self.freezer.thaw(thread)),
            };
            self.resumed_at.extend(ran_since.map(|_| (thread, now)));
            outcome.unwrap_or_else(|error| tracing::error!("{error:#}"));
        }
    }
}
