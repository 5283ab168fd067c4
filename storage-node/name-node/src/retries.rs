//! The replies to recent calls that changed something, so that a repeated call changes nothing.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use tenantry_hdfs::wire::CallHeader;

const KEEP_FOR: Duration = Duration::from_secs(10 * 60);
const MAX_REPLIES: usize = 100_000;

/// A client, and its number for a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallId([u8; 16], i32);

impl CallId {
    pub fn of(header: &CallHeader) -> Option<Self> {
        Some(Self(header.client.as_slice().try_into().ok()?, header.call))
    }
}

#[derive(Default)]
pub struct Retries {
    replies: HashMap<CallId, Vec<u8>>,
    oldest_first: VecDeque<(Instant, CallId)>,
}

impl Retries {
    pub fn reply_to(&self, call: CallId) -> Option<&Vec<u8>> {
        self.replies.get(&call)
    }

    pub fn remember(&mut self, call: CallId, reply: Vec<u8>, now: Instant) {
        while let Some(&(since, oldest)) = self.oldest_first.front()
            && (now - since > KEEP_FOR || self.replies.len() >= MAX_REPLIES)
        {
            self.replies.remove(&oldest);
            self.oldest_first.pop_front();
        }
        self.replies.insert(call, reply);
        self.oldest_first.push_back((now, call));
    }
}
