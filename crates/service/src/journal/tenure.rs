//! One master's time as the leader, and how workers tell it from an earlier one's.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::Stop;

/// Numbers a term. Each is greater than all before it.
pub type Epoch = u64;

/// A deposed leader falls silent within seconds. After this, a lower epoch is a restored or an
/// older installation's, which has to be obeyed.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

/// The epoch after `last`. It keeps up with the clock, so that it also outranks those of a journal
/// that has been moved or restored.
pub(super) fn next_epoch(last: Epoch) -> Epoch {
    (last + 1).max(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

/// The right to lead.
#[derive(Clone)]
pub struct Tenure {
    /// Goes with every order to a worker.
    pub epoch: Epoch,
    pub(super) lease: Option<Arc<Lease>>,
    over: Stop,
}

pub(super) struct Lease {
    pub id: i64,
    /// By this host's clock, and so before etcd lets anybody else in.
    pub ends: Mutex<Instant>,
}

impl Tenure {
    pub(super) fn for_good(epoch: Epoch, stop: &Stop) -> Self {
        Self { epoch, lease: None, over: stop.child_token() }
    }

    pub(super) fn leased(epoch: Epoch, lease: Arc<Lease>, stop: &Stop) -> Self {
        Self { lease: Some(lease), ..Self::for_good(epoch, stop) }
    }

    /// Looks at the clock itself, since a process that was paused has not yet noticed anything.
    pub fn is_held(&self) -> bool {
        !self.over.is_cancelled()
            && self.lease.as_ref().is_none_or(|lease| Instant::now() < *lease.ends.lock())
    }

    /// Is cancelled when the lead is lost, or the daemon stops.
    pub fn over(&self) -> &Stop {
        &self.over
    }

    pub(super) fn end(&self) {
        self.over.cancel();
    }
}

/// A worker's memory of the latest leader.
#[derive(Default)]
pub struct Fence(Option<(Epoch, Instant)>);

impl Fence {
    /// Whether to obey an order.
    pub fn admits(&mut self, epoch: Epoch, now: Instant) -> bool {
        let is_stale =
            |(latest, heard): (Epoch, Instant)| epoch < latest && now < heard + REMEMBER_FOR;
        let admits = !self.0.is_some_and(is_stale);
        if admits {
            self.0 = Some((epoch, now));
        }
        admits
    }

    /// The epoch whose orders it has last admitted.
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
        let orders = [(5, 0), (7, 1), (5, 2), (7, 30), (5, 89), (5, 90)];
        let obeyed = orders.map(|(epoch, at)| fence.admits(epoch, start + Duration::from_secs(at)));
        assert_eq!(obeyed, [true, true, false, true, false, true]);
    }
}
