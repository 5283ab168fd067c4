//! A leader's term, and the fencing by which workers reject an earlier leader.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::Stop;

/// Numbers a term. Each is greater than all before it.
pub type Epoch = u64;

/// A deposed leader stops sending within seconds. After this, a lower epoch is a restored or an
/// older installation's, which has to be accepted.
const FENCE_TTL: Duration = Duration::from_secs(60);

/// The epoch after `last`. It follows the clock, to exceed those of a moved or restored journal.
pub(super) fn next_epoch(last: Epoch) -> Epoch {
    (last + 1).max(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

/// The right to lead.
#[derive(Clone)]
pub struct Term {
    /// Goes with every command to a worker.
    pub epoch: Epoch,
    pub(super) lease: Option<Arc<Lease>>,
    ended: Stop,
}

pub(super) struct Lease {
    pub id: i64,
    /// By this host's clock, and so before etcd lets anybody else in.
    pub ends: Mutex<Instant>,
}

impl Term {
    /// Without a lease, it is for good.
    pub(super) fn new(epoch: Epoch, lease: Option<Arc<Lease>>, stop: &Stop) -> Self {
        Self { epoch, lease, ended: stop.child_token() }
    }

    /// Looks at the clock itself, since a process that was paused has not yet noticed anything.
    pub fn is_held(&self) -> bool {
        !self.ended.is_cancelled()
            && self.lease.as_ref().is_none_or(|lease| Instant::now() < *lease.ends.lock())
    }

    /// Is cancelled when the lead is lost, or the daemon stops.
    pub fn ended(&self) -> &Stop {
        &self.ended
    }

    pub(super) fn end(&self) {
        self.ended.cancel();
    }
}

/// A worker's memory of the latest leader.
#[derive(Default)]
pub struct Fence(Option<(Epoch, Instant)>);

impl Fence {
    /// Whether to accept a command from this epoch.
    pub fn admits(&mut self, epoch: Epoch, now: Instant) -> bool {
        let is_stale =
            |(latest, seen_at): (Epoch, Instant)| epoch < latest && now < seen_at + FENCE_TTL;
        let admits = !self.0.is_some_and(is_stale);
        if admits {
            self.0 = Some((epoch, now));
        }
        admits
    }

    /// The epoch whose commands it has last admitted.
    pub fn epoch(&self) -> Epoch {
        self.0.map_or(0, |(epoch, _)| epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_epoch_is_refused_until_the_newer_has_been_silent_for_long() {
        let (mut fence, start) = (Fence::default(), Instant::now());
        let commands = [(5, 0), (7, 1), (5, 2), (7, 30), (5, 89), (5, 90)];
        let accepted =
            commands.map(|(epoch, at)| fence.admits(epoch, start + Duration::from_secs(at)));
        assert_eq!(accepted, [true, true, false, true, false, true]);
    }
}
