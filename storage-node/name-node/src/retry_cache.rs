//! The retry cache: the replies to recent changes, so that a repeated call changes nothing.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::edits::Reply;

const KEEP_FOR: Duration = Duration::from_secs(10 * 60);
const MAX_REPLIES: usize = 100_000;

/// A client, and its number for a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallId([u8; 16], i32);

impl CallId {
    pub fn new(client: &[u8], call: i32) -> Option<Self> {
        Some(Self(client.try_into().ok()?, call))
    }

    pub fn with(self, reply: &[u8]) -> Reply {
        Reply { client: self.0.into(), call: self.1, reply: reply.into() }
    }
}

#[derive(Default)]
pub struct RetryCache {
    replies: HashMap<CallId, Vec<u8>>,
    oldest_first: VecDeque<(Instant, CallId)>,
}

impl RetryCache {
    pub fn reply_to(&self, call: CallId) -> Option<&Vec<u8>> {
        self.replies.get(&call)
    }

    pub fn all(&self) -> impl Iterator<Item = Reply> {
        self.oldest_first.iter().filter_map(|(_, call)| Some(call.with(self.replies.get(call)?)))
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
