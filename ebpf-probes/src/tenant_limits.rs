//! The limits on tenants, `bpf/tenant_limit.h`.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use crate::layout::{self, *};
use crate::loader::{Loaded, kernel_now};
use crate::shared::SharedArray;
use crate::{Error, Owner, TenantId};

/// How many limits can cover one tenant.
pub const MAX_LIMITS_ON_TENANT: usize = LIMITS_PER_TENANT;
/// How many limits on tenants a host can have. Their indexes start at 1.
pub const MAX_TENANT_LIMITS: u16 = TENANT_LIMITS as u16 - 1;

/// A limit's place in the kernel's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LimitIndex(pub u16);

/// What a limit counts.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub enum LimitPoint {
    /// Nanoseconds on a CPU.
    Cpu = POINT_CPU,
    /// Bytes read from disks.
    DiskRead = POINT_DISK_READ,
    /// Bytes written to them.
    DiskWrite = POINT_DISK_WRITE,
    /// Reads and writes.
    DiskIops = POINT_DISK_IOPS,
    /// Bytes sent.
    NetOut = POINT_NET_OUT,
    /// Bytes received.
    NetIn = POINT_NET_IN,
}

/// What a limit has seen since it was started.
#[derive(Clone, Copy, Debug)]
pub struct LimitTotals {
    /// In what its point counts.
    pub used: u64,
    /// How often work was held for it.
    pub waits: u64,
    /// How often work could have been.
    pub requests: u64,
}

/// Permission to stop a tenant's PostgreSQL backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pausing {
    /// Where the program has `InterruptHoldoffCount`, from the start of its code. Without it no
    /// backend is stopped in mid-request.
    pub holdoff_count: Option<u64>,
}

/// Why a request could not be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Unheld {
    /// It came over a Unix socket, to another server than PostgreSQL.
    UnixSocket = UNHELD_UNIX,
    /// TLS hid whether its connection was in a transaction.
    Tls = UNHELD_TLS,
    /// Its backend's title has no state.
    NoTitle = UNHELD_NO_TITLE,
    /// It came to PostgreSQL through a hop.
    ThroughHop = UNHELD_HOP,
}

/// A database's backend or thread that sleeps in the middle of a request.
#[derive(Clone, Copy, Debug)]
pub struct Sleeper {
    /// By [`kernel_now`].
    pub since: Duration,
    /// Its server and its tenant.
    pub owner: Owner,
    /// A backend's title says whether it waits for a lock, though not for an LWLock. Any thread may.
    pub may_wait_for_lock: bool,
}

/// The kernel's side of the limits. Any thread may use it.
pub struct TenantLimits {
    pub(crate) tenants: SharedArray<layout::Tenant>,
    pub(crate) state: SharedArray<SplitState>,
    limits: SharedArray<TenantLimit>,
    sleepers: SharedArray<layout::Sleeper>,
}

impl TenantLimits {
    pub(crate) fn open(object: &Loaded) -> Result<Self, Error> {
        Ok(Self {
            tenants: SharedArray::open(object, "tenants")?,
            state: SharedArray::open(object, "split_state")?,
            limits: SharedArray::open(object, "tenant_limits")?,
            sleepers: SharedArray::open(object, "sleepers")?,
        })
    }

    /// Lets the kernel hold work until `end`.
    pub fn renew(&self, end: Duration) {
        self.lease().store(end.as_nanos() as u64, Relaxed);
    }

    /// Whether the kernel may hold work.
    pub fn is_in_force(&self, now: Duration) -> bool {
        now < Duration::from_nanos(self.lease().load(Relaxed))
    }

    /// Starts a limit with a full bucket. `device` is a packed number, or 0 for all.
    pub fn start(&self, limit: LimitIndex, point: LimitPoint, device: u32) {
        self.limits.words(limit.0.into()).iter().for_each(|word| word.store(0, Relaxed));
        self.of_limit(limit, offset_of!(TenantLimit, point)).store(point as u64, Relaxed);
        self.of_limit(limit, offset_of!(TenantLimit, device)).store(device.into(), Relaxed);
    }

    /// Sets how much a limit allows each second, and for how long it saves up. Debt stays owed.
    pub fn set_rate(&self, limit: LimitIndex, rate: f64, burst: Duration) {
        let cost = (1e9 * f64::from(1u32 << COST_SHIFT) / rate).max(1.0) as u64;
        let old_cost = self.of_limit(limit, offset_of!(TenantLimit, cost)).swap(cost, Relaxed);
        let burst = burst.as_nanos() as u64;
        let old_burst =
            self.of_limit(limit, offset_of!(TenantLimit, burst_ns)).swap(burst, Relaxed);
        let now = kernel_now().as_nanos() as u64;
        let rescale = |full_at: u64| {
            let spent = full_at.checked_sub(now)?;
            let debt = spent.saturating_sub(old_burst) as f64 * cost as f64 / old_cost as f64;
            Some(now + spent.min(old_burst).min(burst) + debt.min(MAX_DEBT_NS as f64) as u64)
        };
        let full_at = self.of_limit(limit, offset_of!(TenantLimit, full_at));
        full_at.fetch_update(Relaxed, Relaxed, rescale).ok();
    }

    /// A limit's counters.
    pub fn totals(&self, limit: LimitIndex) -> LimitTotals {
        let word = |offset| self.of_limit(limit, offset).load(Relaxed);
        LimitTotals {
            used: word(offset_of!(TenantLimit, used)),
            waits: word(offset_of!(TenantLimit, waits)),
            requests: word(offset_of!(TenantLimit, requests)),
        }
    }

    /// How long a limit takes to allow so much, at its present rate.
    pub fn time_for(&self, limit: LimitIndex, amount: f64) -> Duration {
        let cost = self.of_limit(limit, offset_of!(TenantLimit, cost)).load(Relaxed);
        Duration::from_nanos((amount * cost as f64 / f64::from(1u32 << COST_SHIFT)) as u64)
    }

    /// For how long a limit saves up.
    pub fn burst(&self, limit: LimitIndex) -> Duration {
        Duration::from_nanos(self.of_limit(limit, offset_of!(TenantLimit, burst_ns)).load(Relaxed))
    }

    /// When a limit is out of debt, by [`kernel_now`].
    pub fn due_at(&self, limit: LimitIndex) -> Duration {
        let [full_at, burst] =
            [offset_of!(TenantLimit, full_at), offset_of!(TenantLimit, burst_ns)]
                .map(|offset| self.of_limit(limit, offset).load(Relaxed));
        Duration::from_nanos(full_at.saturating_sub(burst))
    }

    /// Puts a tenant under the first [`MAX_LIMITS_ON_TENANT`] of these limits, and no others.
    pub fn assign(&self, tenant: TenantId, limits: &[LimitIndex], pausing: Option<Pausing>) {
        if self.of_tenant(tenant, offset_of!(layout::Tenant, id)).load(Acquire)
            != u64::from(tenant.0)
        {
            return;
        }
        let mut indexes = [NO_LIMIT; LIMITS_PER_TENANT];
        indexes.iter_mut().zip(limits).for_each(|(index, limit)| *index = limit.0);
        let words: [u64; LIMITS_PER_TENANT / 4] = bytemuck::cast(indexes);
        for (at, word) in words.into_iter().enumerate() {
            self.of_tenant(tenant, offset_of!(layout::Tenant, limits) + 8 * at)
                .store(word, Relaxed);
        }
        let store = |offset, word| self.of_tenant(tenant, offset).store(word, Relaxed);
        let holdoff_count = pausing.and_then(|it| it.holdoff_count);
        store(offset_of!(layout::Tenant, holdoff_at), holdoff_count.unwrap_or(0));
        store(offset_of!(layout::Tenant, may_pause), pausing.is_some().into());
    }

    /// The cgroup of the server that has found a tenant.
    pub fn server_of(&self, tenant: TenantId) -> u64 {
        self.of_tenant(tenant, offset_of!(layout::Tenant, key.server)).load(Relaxed)
    }

    /// The limits on a tenant. One that was taken back has none.
    pub fn of(&self, tenant: TenantId) -> impl Iterator<Item = LimitIndex> {
        let word = |offset| self.of_tenant(tenant, offset).load(Acquire);
        let words = [0, 8].map(|at| word(offset_of!(layout::Tenant, limits) + at));
        let indexes: [u16; LIMITS_PER_TENANT] = bytemuck::cast(words);
        let is_current = word(offset_of!(layout::Tenant, id)) == u64::from(tenant.0);
        let limits = indexes.into_iter().take_while(move |index| is_current && *index != NO_LIMIT);
        limits.map(LimitIndex)
    }

    /// Keeps a tenant's backends from being stopped in mid-request until `end`.
    pub fn spare(&self, tenant: TenantId, end: Duration) {
        let spared_until = self.of_tenant(tenant, offset_of!(layout::Tenant, spared_until));
        spared_until.store(end.as_nanos() as u64, Relaxed);
    }

    /// Counts the time that a request was held as a wait for a CPU quota, if the limit that is
    /// deepest in debt is one.
    pub fn count_hold(&self, tenant: TenantId, time: Duration) {
        let point = |limit| self.of_limit(limit, offset_of!(TenantLimit, point)).load(Relaxed);
        if self.of(tenant).max_by_key(|limit| self.due_at(*limit)).map(point) == Some(POINT_CPU) {
            let held = self.of_tenant(tenant, offset_of!(layout::Tenant, held_ns));
            held.fetch_add(time.as_nanos() as u64, Relaxed);
        }
    }

    /// One reason why requests of a tenant could not be held since the last call.
    pub fn take_unheld(&self, tenant: TenantId) -> Option<Unheld> {
        let bits = self.of_tenant(tenant, offset_of!(layout::Tenant, unheld)).swap(0, Relaxed);
        [Unheld::UnixSocket, Unheld::Tls, Unheld::NoTitle, Unheld::ThroughHop]
            .into_iter()
            .find(|why| bits & *why as u64 != 0)
    }

    /// The backends of all servers that sleep in a request.
    pub fn sleepers(&self) -> impl Iterator<Item = Sleeper> {
        (0..SLEEPERS).filter_map(|at| {
            let word = |offset| self.sleepers.field(at, offset).load(Relaxed);
            let since = word(offset_of!(layout::Sleeper, since));
            (since != 0).then(|| Sleeper {
                since: Duration::from_nanos(since),
                owner: Owner::decode(word(offset_of!(layout::Sleeper, owner))),
                may_wait_for_lock: word(offset_of!(layout::Sleeper, may_wait_for_lock)) != 0,
            })
        })
    }

    fn lease(&self) -> &AtomicU64 {
        self.state.field(0, offset_of!(SplitState, lease_end))
    }

    fn of_limit(&self, limit: LimitIndex, offset: usize) -> &AtomicU64 {
        self.limits.field(limit.0.into(), offset)
    }

    fn of_tenant(&self, tenant: TenantId, offset: usize) -> &AtomicU64 {
        self.tenants.field(tenant.index(), offset)
    }
}
