//! A cap on the connections of each peer, so that one cannot use up a port's.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

/// At most half of what any port takes in all.
const MAX_PER_PEER: u64 = 2048;
const WARN_EVERY: Duration = Duration::from_secs(60);

/// Whom a connection counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum PeerKey {
    #[display("the local user {_0}")]
    Uid(u32),
    /// All on this host whom the kernel has not named.
    #[display("an unidentified local user")]
    Unidentified,
    Ip(IpAddr),
    /// Of a certificate, at one address.
    #[display("{} at {_1}", _0.escape_debug())]
    Certificate(String, IpAddr),
}

#[derive(Debug)]
pub struct Connections {
    counts: Mutex<HashMap<PeerKey, u64>>,
    max: u64,
    warned_at: Mutex<Option<Instant>>,
}

/// One connection's place in the count.
#[derive(Debug)]
pub struct Permit(Arc<Connections>, PeerKey);

impl Connections {
    pub fn new() -> Arc<Self> {
        // A daemon has up to three ports, and needs descriptors for its files.
        let share = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        let (counts, warned_at) = Default::default();
        Arc::new(Self { counts, max: MAX_PER_PEER.min(share), warned_at })
    }

    pub fn admit(self: &Arc<Self>, peer: PeerKey) -> Option<Arc<Permit>> {
        let mut counts = self.counts.lock();
        let count = counts.entry(peer.clone()).or_default();
        if *count < self.max {
            *count += 1;
            return Some(Arc::new(Permit(self.clone(), peer)));
        }
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            tracing::warn!("{peer} has {count} connections open, so its next ones are closed");
            *warned_at = Some(Instant::now());
        }
        None
    }
}

impl Permit {
    /// One at the same port, to take this one's place.
    pub fn for_other(&self, peer: PeerKey) -> Option<Arc<Self>> {
        self.0.admit(peer)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.0.counts.lock();
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.1)),
        }
    }
}
