//! The thread that lets held requests go on: it continues stopped backends, thaws threads and
//! accepts queued packets. The probes hold nothing unless it renews their lease.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tenantry_probes::{
    FlowId, Owner, Pause, PauseKind, Pauses, TenantId, TenantLimits, TenantProbe, kernel_now,
};

use super::HeldPackets;
use super::freezer::Freezer;
use super::waiters::{Need, Waiter, Waiters, need_of};
use crate::host::cgroupfs::Pid;
use crate::host::postgresql;
use crate::throttle::network::threads::spawn;
use crate::undo::Journal;

const LEASE: Duration = Duration::from_secs(2);
const RENEW_EVERY: Duration = Duration::from_millis(100);
const STEP: Duration = Duration::from_millis(2);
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
    waiters: Waiters<(Request, TenantId)>,
    /// Those whose requests run on because somebody waits.
    spared: HashSet<Owner>,
}

impl Releaser {
    pub fn start(
        probe: &mut TenantProbe,
        held: Arc<HeldPackets>,
        freezer: Freezer,
        journal: Journal,
    ) -> anyhow::Result<Self> {
        let (flags, waiters, spared) = Default::default();
        let (kernel, pauses) =
            (probe.limits.clone(), probe.take_pauses().context("it ran before")?);
        let worker =
            Worker { kernel, pauses, held: held.clone(), freezer, journal, flags, waiters, spared };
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

    pub fn stop(self) {
        self.flags.is_stopping.store(true, Relaxed);
        self.held.wake();
        self.thread.join().ok();
    }
}

impl Worker {
    fn run(mut self) {
        let (mut renew_at, mut stepped_at) = (Duration::ZERO, kernel_now());
        loop {
            let now = kernel_now();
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
                self.step(std::mem::replace(&mut stepped_at, now), now);
            } else {
                let all = std::mem::take(&mut self.waiters).extract(|_| true);
                self.spared.clear();
                self.release(all);
            }
            if is_stopping {
                return;
            }
            if self.waiters.is_empty() && self.spared.is_empty() {
                let timeout = Timespec::try_from(RENEW_EVERY).ok().filter(|_| is_needed);
                let (pauses, held) = (&self.pauses, &*self.held);
                let mut news =
                    [PollFd::new(pauses, PollFlags::IN), PollFd::new(held, PollFlags::IN)];
                poll(&mut news, timeout.as_ref()).ok();
            } else {
                std::thread::sleep(STEP);
            }
        }
    }

    fn receive(&mut self, now: Duration) {
        let mut add = |request, tenant, in_request| {
            let waiter = Waiter { request: (request, tenant), since: now, in_request };
            self.waiters.add(self.kernel.of(tenant).collect(), waiter);
        };
        for (flow, tenant) in self.held.take_new() {
            add(Request::Packets(flow), tenant, None);
        }
        let mut signalled = HashSet::new();
        while let Some(Pause { kind, thread, owner }) = self.pauses.next_event() {
            let tenant = if let Owner::Tenant(_, id) = owner { id } else { TenantId::OTHERS };
            match kind {
                PauseKind::BeforeRequest => add(Request::Backend(thread), tenant, None),
                PauseKind::InRequest => add(Request::Backend(thread), tenant, Some(owner)),
                PauseKind::GotSignal => _ = signalled.insert(thread),
                PauseKind::LongQuery => {
                    if self.kernel.is_in_force(now) && self.freezer.freeze(thread) {
                        add(Request::Thread(thread), tenant, Some(owner));
                    }
                }
            }
        }
        if !signalled.is_empty() {
            let released = self.waiters.extract(|waiter| {
                matches!(waiter.request.0, Request::Backend(pid) if signalled.contains(&pid))
            });
            self.release(released);
        }
    }

    fn step(&mut self, last: Duration, now: Duration) {
        let stopped: HashSet<_> = self.waiters.in_request().chain(self.spared.drain()).collect();
        let sleepers =
            if stopped.is_empty() { Vec::new() } else { self.kernel.sleepers().collect() };
        let need = |owner| Some((owner, need_of(owner, &sleepers, last, now)?));
        let needs: HashMap<_, _> = stopped.into_iter().filter_map(need).collect();
        for (owner, _) in needs.iter().filter(|(_, need)| **need == Need::Finish) {
            if let Owner::Tenant(_, tenant) = owner {
                self.kernel.spare(*tenant, now + SPARE_FOR);
            }
            self.spared.insert(*owner);
        }
        let is_needed = |it: &Waiter<_>| it.in_request.is_some_and(|it| needs.contains_key(&it));
        let mut released = self.waiters.extract(is_needed);

        let kernel = &self.kernel;
        let is_in_debt = |(_, tenant): &_| kernel.of(*tenant).any(|it| kernel.due_at(it) > now);
        released.extend(self.waiters.step(now, is_in_debt));
        self.release(released);
    }

    fn release(&self, requests: Vec<(Request, TenantId)>) {
        for (request, _) in requests {
            let outcome = match request {
                Request::Packets(flow) => {
                    self.held.release(&flow);
                    continue;
                }
                Request::Backend(pid) => postgresql::resume(pid),
                Request::Thread(thread) => self.freezer.thaw(thread),
            };
            outcome.unwrap_or_else(|error| tracing::error!("{error:#}"));
        }
    }
}
