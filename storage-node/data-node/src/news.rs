//! What each name node has yet to hear: the latest state of each replica that has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tenantry_hdfs::wire::Replica;

/// So that a report fits into a call.
const REPLICAS_PER_REPORT: usize = 4000;

/// A name node, by its place in the list of them.
pub type Audience = usize;

#[derive(Default)]
pub struct News {
    state: Mutex<State>,
    added: Condvar,
    heard: Condvar,
}

#[derive(Default)]
struct State {
    /// Only for the name nodes that this node has a session with.
    backlogs: BTreeMap<Audience, Backlog>,
    /// Pieces of news are numbered.
    latest: u64,
    /// By the leader.
    heard: u64,
}

#[derive(Default)]
struct Backlog {
    replicas: BTreeMap<u64, Replica>,
    ended_copies: Vec<u64>,
}

#[derive(Default)]
pub struct Bulletin {
    pub replicas: Vec<Replica>,
    pub ended_copies: Vec<u64>,
    pub has_more: bool,
    latest: u64,
}

impl News {
    /// Keeps news for a name node from now on.
    pub fn subscribe(&self, audience: Audience) {
        self.state.lock().backlogs.insert(audience, Backlog::default());
    }

    pub fn unsubscribe(&self, audience: Audience) {
        self.state.lock().backlogs.remove(&audience);
    }

    pub fn add(&self, replica: Replica) -> u64 {
        let mut state = self.state.lock();
        for backlog in state.backlogs.values_mut() {
            backlog.replicas.insert(replica.block, replica);
        }
        state.latest += 1;
        self.added.notify_all();
        state.latest
    }

    /// What is no news to the others.
    pub fn tell(&self, audience: Audience, replica: Replica) {
        self.amend(audience, |backlog| _ = backlog.replicas.insert(replica.block, replica));
    }

    pub fn end_copy(&self, audience: Audience, serial: u64) {
        self.amend(audience, |backlog| backlog.ended_copies.push(serial));
        self.added.notify_all();
    }

    /// The next report's worth, as soon as there is any, or else after `patience`.
    pub fn take(&self, audience: Audience, patience: Duration) -> Bulletin {
        let mut state = self.state.lock();
        let is_quiet = |state: &mut State| {
            let backlog = state.backlogs.get(&audience);
            backlog.is_none_or(|it| it.replicas.is_empty() && it.ended_copies.is_empty())
        };
        self.added.wait_while_for(&mut state, is_quiet, patience);
        let latest = state.latest;
        let Some(backlog) = state.backlogs.get_mut(&audience) else { return Bulletin::default() };
        let replicas = std::iter::from_fn(|| Some(backlog.replicas.pop_last()?.1));
        Bulletin {
            replicas: replicas.take(REPLICAS_PER_REPORT).collect(),
            ended_copies: std::mem::take(&mut backlog.ended_copies),
            has_more: !backlog.replicas.is_empty(),
            latest,
        }
    }

    pub fn put_back(&self, audience: Audience, bulletin: Bulletin) {
        self.amend(audience, |backlog| {
            for replica in bulletin.replicas {
                backlog.replicas.entry(replica.block).or_insert(replica);
            }
            backlog.ended_copies.extend(bulletin.ended_copies);
        });
    }

    /// The leader has heard it.
    pub fn confirm(&self, bulletin: &Bulletin) {
        if !bulletin.has_more {
            self.state.lock().heard = bulletin.latest;
            self.heard.notify_all();
        }
    }

    /// Waits a little for the leader to hear a piece of news. A client whose file is not ready to
    /// be closed at its first try sleeps for much longer.
    pub fn await_heard(&self, number: u64) {
        let mut state = self.state.lock();
        self.heard.wait_while_for(
            &mut state,
            |state| state.heard < number,
            Duration::from_millis(400),
        );
    }

    fn amend(&self, audience: Audience, change: impl FnOnce(&mut Backlog)) {
        self.state.lock().backlogs.get_mut(&audience).map(change);
    }
}
