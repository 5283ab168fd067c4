//! The tenants that the probes find inside servers, `bpf/tenant.h` and `bpf/tenants.c`.

use std::mem::offset_of;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use aya::maps::{HashMap, MapData, Queue};
use aya::programs::tp_btf::BtfTracePointLink;

use crate::layout::{self, *};
use crate::loader::{Attached, Hook};
use crate::{CpuProbe, Error, Loader, Object, Owner, Pauses, TenantLimits};

/// How many tenants a host can have at once.
pub const MAX_TENANTS: usize = TENANTS;
/// How many of those one server can have.
pub const MAX_TENANTS_PER_SERVER: usize = TENANTS_PER_SERVER;

/// Programs, with their tracepoints. The first two tracepoints need Linux 6.3.
const HOOKS: &[(&str, &str)] = &[
    ("socket_read", "sock_recv_length"),
    ("socket_written", "sock_send_length"),
    ("socket_connected", "inet_sock_set_state"),
    ("backend_signalled", "signal_generate"),
    ("server_switched", "sched_switch"),
];
const OLDER_HOOKS: &[(&str, &str)] = &[
    ("tcp_data_read", "tcp_rcv_space_adjust"),
    ("unix_data_read", "consume_skb"),
    ("backend_signalled", "signal_generate"),
    ("server_switched", "sched_switch"),
];
const ONLY_BY_CLIENT: [&str; 2] = ["socket_written", "socket_connected"];

/// A tenant, until it is taken back. The same ID comes again only after a thousand others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TenantId(pub u32);

impl TenantId {
    /// All those of a server that came while the table was full.
    pub const OTHERS: Self = Self(OTHER_TENANTS);

    pub(crate) fn index(self) -> usize {
        self.0 as usize % TENANTS
    }
}

/// What a tenant is known by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// A PostgreSQL backend's title, from the cluster's name, if it has one, to the database.
    Session(String),
    /// The first word in the title of one of PostgreSQL's own processes.
    Process(String),
    /// A caller on this host.
    Cgroup(u64),
    /// A caller that is a split server, and calls for somebody who is not known.
    Unlinked(u64),
    /// A caller that is known by nothing else.
    Address(IpAddr),
    /// A caller that [`Callers`](crate::Callers) has named.
    Named(u64),
}

/// A tenant that the probes have found.
#[derive(Clone, Debug)]
pub struct Tenant {
    /// The cgroup of the server that found it.
    pub server: u64,
    /// Who it is.
    pub identity: Identity,
}

/// How a server is split, unless it is PostgreSQL and split by its titles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Split {
    /// By caller.
    ByClient = SPLIT_BY_CLIENT,
    /// Not at all.
    Off = SPLIT_OFF,
}

/// The table of tenants, and the programs that follow threads from socket to socket.
pub struct TenantProbe {
    /// The limits on them.
    pub limits: Arc<TenantLimits>,
    tenant_of_key: HashMap<MapData, TenantKey, u32>,
    counts: HashMap<MapData, u64, u64>,
    free: Queue<MapData, u32>,
    splits: HashMap<MapData, u64, u32>,
    pauses: Option<Pauses>,
    hooks: &'static [(&'static str, &'static str)],
    links: Vec<(&'static str, BtfTracePointLink)>,
    programs: Attached,
}

impl TenantProbe {
    /// Lets the other probes find tenants.
    pub fn load(loader: &mut Loader, cpu: Option<&CpuProbe>) -> Result<Self, Error> {
        cpu.ok_or(Error::NoCpuProbe)?;
        let hooks = if loader.has_tracepoint(HOOKS[0].1) { HOOKS } else { OLDER_HOOKS };
        let mut object = loader.load(Object::TENANTS)?;
        let later: Vec<_> =
            hooks.iter().map(|(name, event)| (*name, Hook::LaterTracepoint(event))).collect();
        let mut probe = Self {
            limits: Arc::new(TenantLimits::open(&object)?),
            tenant_of_key: object.map("tenant_of_key")?,
            counts: object.map("tenant_counts")?,
            free: object.map("free_tenants")?,
            splits: object.map("splits")?,
            pauses: Some(Pauses(object.map("pause_events")?)),
            hooks,
            links: Vec::new(),
            programs: object.attach(&later)?,
        };
        (OTHER_TENANTS + 1..TENANTS as u32).try_for_each(|id| probe.free.push(id, 0))?;
        probe.id_at(TenantId::OTHERS.index()).store(OTHER_TENANTS.into(), Release);
        Ok(probe)
    }

    /// Whether this kernel shows writes, without which no request is followed through a hop.
    pub fn follows_hops(&self) -> bool {
        self.hooks == HOOKS
    }

    /// Whether any server has been split since the probe was loaded.
    pub fn is_active(&self) -> bool {
        self.limits.state.field(0, offset_of!(SplitState, is_active)).load(Relaxed) != 0
    }

    /// Attaches the programs that are needed, and no others.
    pub fn set_needs(&mut self, by_title: bool, by_client: bool) -> Result<(), Error> {
        let is_needed = |name: &str| by_client || (by_title && !ONLY_BY_CLIENT.contains(&name));
        self.links.retain(|(name, _)| is_needed(name));
        for (name, _) in self.hooks.iter().filter(|(name, _)| is_needed(name)) {
            if !self.links.iter().any(|(attached, _)| attached == name) {
                self.links.push((name, self.programs.attach_now(name)?));
            }
        }
        let field = |offset| self.limits.state.field(0, offset);
        field(offset_of!(SplitState, splits_clients)).store(by_client.into(), Relaxed);
        field(offset_of!(SplitState, is_active)).fetch_or(by_client.into(), Relaxed);
        Ok(())
    }

    /// Says how the server in a cgroup is split. Its tenants so far should then be taken back.
    pub fn set_split(&mut self, cgroup: u64, split: Option<Split>) -> Result<(), Error> {
        let hint = offset_of!(SplitState, maybe_split) + cgroup as usize % SPLIT_HINTS / 64 * 8;
        self.limits.state.field(0, hint).fetch_or(1 << (cgroup % 64), Relaxed);
        match split {
            Some(split) => self.splits.insert(cgroup, split as u32, 0)?,
            None => self.splits.remove(&cgroup)?,
        }
        self.limits.state.field(0, offset_of!(SplitState, changes)).fetch_add(1, Release);
        Ok(())
    }

    /// Those that are in use.
    pub fn ids(&self) -> impl Iterator<Item = TenantId> {
        let all = (TenantId::OTHERS.index() + 1..TENANTS).map(|at| self.id_at(at).load(Acquire));
        all.filter(|id| *id != 0).map(|id| TenantId(id as u32))
    }

    /// Passes on for how many nanoseconds each tenant has waited for a limit on its CPU since the
    /// last call.
    pub fn read_holds(&self, mut held: impl FnMut(Owner, u64)) {
        for id in self.ids() {
            let count = self.limits.tenants.field(id.index(), offset_of!(layout::Tenant, held_ns));
            if count.load(Relaxed) > 0 {
                held(Owner::Tenant(self.limits.server_of(id), id), count.swap(0, Relaxed));
            }
        }
    }

    /// One of [`Self::ids`].
    pub fn describe(&self, id: TenantId) -> Tenant {
        let layout::Tenant { key, title, .. } = self.entry(id);
        let title = || {
            let text = bytemuck::bytes_of(&title).split(|byte| *byte == 0).next();
            String::from_utf8_lossy(text.unwrap_or_default()).into()
        };
        let identity = match key.kind {
            TENANT_SESSION => Identity::Session(title()),
            TENANT_PROCESS => Identity::Process(title()),
            TENANT_CGROUP => Identity::Cgroup(key.detail[0]),
            TENANT_UNLINKED => Identity::Unlinked(key.detail[0]),
            TENANT_ADDRESS => {
                let octets: [u8; 16] = bytemuck::cast(key.detail);
                Identity::Address(Ipv6Addr::from(octets).to_canonical())
            }
            kind => {
                debug_assert_eq!(kind, TENANT_NAMED);
                Identity::Named(key.detail[0])
            }
        };
        Tenant { server: key.server, identity }
    }

    /// Makes an ID void. If its tenant has more work, it gets another.
    pub fn take_back(&mut self, id: TenantId) -> Result<(), Error> {
        let key = self.entry(id).key;
        // Where two IDs had one key, it leads to the other.
        if self.tenant_of_key.get(&key, 0).is_ok_and(|known| known == id.0) {
            self.tenant_of_key.remove(&key)?;
        }
        self.limits.tenants.words(id.index()).iter().for_each(|word| word.store(0, Release));
        Ok(self.free.push((id.0 + TENANTS as u32) % (1 << TENANT_BITS), 0)?)
    }

    /// Says how many tenants a server has left, after some were taken back.
    pub fn set_count(&mut self, server: u64, count: usize) -> Result<(), Error> {
        match count {
            0 => Ok(self.counts.remove(&server)?),
            _ => Ok(self.counts.insert(server, count as u64, 0)?),
        }
    }

    /// The events for stopped backends. Only the first caller gets it.
    pub fn take_pauses(&mut self) -> Option<Pauses> {
        self.pauses.take()
    }

    fn id_at(&self, index: usize) -> &AtomicU64 {
        self.limits.tenants.field(index, offset_of!(layout::Tenant, id))
    }

    fn entry(&self, id: TenantId) -> layout::Tenant {
        let table = &self.limits.tenants;
        let words: Vec<_> = table.words(id.index()).iter().map(|word| word.load(Acquire)).collect();
        *bytemuck::from_bytes(bytemuck::cast_slice(&words))
    }
}
