//! What a master in YARN's protocol wants, and the asks that follow from it.
//!
//! Such a master names no containers. It sends counts by priority, size and place, and only when
//! they change. The count for `*` says how many it wants, and those for hosts where it prefers them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tenantry_yarn::hadoop::wire;
use tenantry_yarn::messages::{Ask, MAX_TEXT_BYTES, host_of};
use tenantry_yarn::{Name, Resources};

use super::application::Pending;

const ANYWHERE: &str = "*";
/// Of counts and blacklisted hosts together.
const MAX_ROWS: usize = 100_000;
/// So that the most urgent request leaves room for others. More follow with each heartbeat.
const MAX_ASKS_PER_REQUEST: usize = 1024;
/// Of its preferred hosts, an ask has this many. Others follow as those are granted.
const MAX_HOSTS_PER_ASK: usize = 32;

/// Requests sort by urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestKey {
    pub priority: i32,
    pub id: i64,
    memory_bytes: u64,
    cores: u32,
}

impl RequestKey {
    pub fn of(request: &wire::ResourceRequest) -> Self {
        let Resources { cores, memory_bytes } = request.size.into();
        let (priority, id) = (request.priority.value, request.request_id());
        Self { priority, id, memory_bytes, cores: cores.max(1) }
    }

    pub fn size(self) -> Resources {
        Resources { cores: self.cores, memory_bytes: self.memory_bytes }
    }
}

/// Where an ask comes from, and where it must not go.
pub struct Origin {
    pub key: RequestKey,
    needs_its_hosts: bool,
    blacklist: Arc<BTreeSet<String>>,
}

impl Origin {
    pub fn admits(&self, ask: &Ask, node: &str) -> bool {
        let host = host_of(node);
        !self.blacklist.contains(host)
            && (!self.needs_its_hosts || ask.hosts.iter().any(|it| it == host))
    }
}

#[derive(Clone, Default)]
struct Request {
    count: usize,
    is_strict: bool,
    hosts: BTreeMap<String, usize>,
}

impl Request {
    /// Zero once nothing is wanted.
    fn rows(&self) -> usize {
        if self.count == 0 && self.hosts.is_empty() { 0 } else { 1 + self.hosts.len() }
    }
}

pub struct RequestTable {
    requests: BTreeMap<RequestKey, Request>,
    blacklist: Arc<BTreeSet<String>>,
    last_number: u64,
}

impl RequestTable {
    /// Its containers get numbers that none from another `epoch` of the same master has.
    pub fn new(epoch: u32) -> Self {
        let last_number = u64::from(epoch) << Name::SEQUENCE_BITS | 1;
        Self { requests: BTreeMap::new(), blacklist: Arc::default(), last_number }
    }

    /// Changes nothing if it fails.
    pub fn update(
        &mut self,
        requests: Vec<wire::ResourceRequest>,
        blacklist: wire::allocate::Blacklist,
    ) -> anyhow::Result<()> {
        let mut places = requests.iter().map(|it| &it.place).chain(&blacklist.additions);
        ensure!(
            places.all(|place| place.len() <= MAX_TEXT_BYTES),
            "a host's name has at most {MAX_TEXT_BYTES} bytes"
        );
        // Only the result tells how many rows there are, so the changes are made to copies.
        let mut updated = BTreeMap::<RequestKey, Request>::new();
        for changed in requests {
            let request = updated
                .entry(RequestKey::of(&changed))
                .or_insert_with_key(|key| self.requests.get(key).cloned().unwrap_or_default());
            match usize::try_from(changed.count).unwrap_or(0) {
                count if changed.place == ANYWHERE => {
                    (request.count, request.is_strict) = (count, !changed.relaxes_locality());
                }
                // All nodes are in one rack.
                _ if changed.place.starts_with('/') => {}
                0 => _ = request.hosts.remove(&changed.place),
                count => _ = request.hosts.insert(changed.place, count),
            }
        }
        let mut blacklisted = self.blacklist.clone();
        if !blacklist.additions.is_empty() || !blacklist.removals.is_empty() {
            let hosts = Arc::make_mut(&mut blacklisted);
            hosts.extend(blacklist.additions);
            blacklist.removals.iter().for_each(|host| _ = hosts.remove(host));
        }
        let untouched = self.requests.iter().filter(|(key, _)| !updated.contains_key(*key));
        let rows: usize = untouched.chain(&updated).map(|(_, request)| request.rows()).sum();
        ensure!(
            rows + blacklisted.len() <= MAX_ROWS,
            "a master may have {MAX_ROWS} requests and blacklisted hosts"
        );
        self.requests.extend(updated);
        self.requests.retain(|_, request| request.rows() > 0);
        self.blacklist = blacklisted;
        Ok(())
    }

    pub fn names_hosts(&self) -> bool {
        self.requests.values().any(|request| request.count > 0 && !request.hosts.is_empty())
    }

    pub fn on_grant(&mut self, key: RequestKey, node: &str) {
        let Some(request) = self.requests.get_mut(&key) else { return };
        for count in request.hosts.get_mut(host_of(node)).into_iter().chain([&mut request.count]) {
            *count = count.saturating_sub(1);
        }
    }

    /// For a grant that has ended before the master heard of it.
    pub fn ask_again(&mut self, key: RequestKey) {
        self.requests.entry(key).or_default().count += 1;
    }

    /// At most `room` asks, the most urgent first. The `earlier` ones keep their names and the
    /// time that they have waited.
    pub fn asks(
        &mut self,
        earlier: Vec<Pending>,
        room: usize,
        largest: Resources,
        known_hosts: &BTreeSet<String>,
        now: Duration,
    ) -> Vec<Pending> {
        let mut reusable = BTreeMap::<_, VecDeque<_>>::new();
        for pending in earlier {
            reusable
                .entry(pending.origin.as_ref().map(|it| it.key))
                .or_default()
                .push_back(pending);
        }
        let mut asks = Vec::new();
        for (key, request) in &self.requests {
            let mut hosts = Vec::from_iter(
                request.hosts.iter().filter(|(host, _)| known_hosts.contains(*host)),
            );
            for index in 0..request.count.min(MAX_ASKS_PER_REQUEST).min(room - asks.len()) {
                let reused = reusable.get_mut(&Some(*key)).and_then(VecDeque::pop_front);
                let mut pending = reused.unwrap_or_else(|| {
                    self.last_number += 1;
                    let (name, size) = (Name::numbered(self.last_number), key.size());
                    Pending::new(Ask::anywhere(name, Vec::new(), size.rounded_up(largest)), now)
                });
                // A host is in as many asks as the master wants containers there.
                hosts.retain(|(_, count)| **count > index);
                pending.ask.hosts =
                    hosts.iter().take(MAX_HOSTS_PER_ASK).map(|(host, _)| (*host).clone()).collect();
                pending.origin = Some(Origin {
                    key: *key,
                    needs_its_hosts: request.is_strict && !request.hosts.is_empty(),
                    blacklist: self.blacklist.clone(),
                });
                asks.push(pending);
            }
        }
        asks
    }
}
