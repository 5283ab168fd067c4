//! What the name node has yet to hear: the latest state of each replica that has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tenantry_hdfs::wire::Replica;

/// So that a report fits into a call.
const REPLICAS_PER_REPORT: usize = 4000;

#[derive(Default)]
pub struct News {
    state: Mutex<State>,
    added: Condvar,
    heard: Condvar,
}

#[derive(Default)]
struct State {
    replicas: BTreeMap<u64, Replica>,
    ended_copies: Vec<u64>,
    /// Pieces of news are numbered.
    latest: u64,
    heard: u64,
}

pub struct Bulletin {
    pub replicas: Vec<Replica>,
    pub ended_copies: Vec<u64>,
    pub has_more: bool,
    latest: u64,
}

impl News {
    pub fn add(&self, replica: Replica) -> u64 {
        let mut state = self.state.lock();
        state.replicas.insert(replica.block, replica);
        state.latest += 1;
        self.added.notify_one();
        state.latest
    }

    pub fn end_copy(&self, serial: u64) {
        self.state.lock().ended_copies.push(serial);
        self.added.notify_one();
    }

    /// The next report's worth, as soon as there is any, or else after `patience`.
    pub fn take(&self, patience: Duration) -> Bulletin {
        let mut state = self.state.lock();
        let is_quiet =
            |state: &mut State| state.replicas.is_empty() && state.ended_copies.is_empty();
        self.added.wait_while_for(&mut state, is_quiet, patience);
        let replicas = std::iter::from_fn(|| Some(state.replicas.pop_last()?.1));
        Bulletin {
            replicas: replicas.take(REPLICAS_PER_REPORT).collect(),
            ended_copies: std::mem::take(&mut state.ended_copies),
            has_more: !state.replicas.is_empty(),
            latest: state.latest,
        }
    }

    pub fn put_back(&self, bulletin: Bulletin) {
        let mut state = self.state.lock();
        for replica in bulletin.replicas {
            state.replicas.entry(replica.block).or_insert(replica);
        }
        state.ended_copies.extend(bulletin.ended_copies);
    }

    pub fn confirm(&self, bulletin: &Bulletin) {
        if !bulletin.has_more {
            self.state.lock().heard = bulletin.latest;
            self.heard.notify_all();
        }
    }

    /// Waits a little for the name node to hear a piece of news. A client whose file is not ready to
    /// be closed at its first try sleeps for much longer.
    pub fn await_heard(&self, number: u64) {
        let mut state = self.state.lock();
        self.heard.wait_while_for(
            &mut state,
            |state| state.heard < number,
            Duration::from_millis(400),
        );
    }
}
