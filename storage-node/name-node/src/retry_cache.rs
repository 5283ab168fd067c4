//! The retry cache: the replies to recent changes, so that a repeated call changes nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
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

pub type CachedReply = (CallId, Arc<[u8]>);

#[derive(Default)]
pub struct RetryCache {
    replies: HashMap<CallId, Arc<[u8]>>,
    oldest_first: VecDeque<(Instant, CachedReply)>,
}

impl RetryCache {
    pub fn reply_to(&self, call: CallId) -> Option<&[u8]> {
        self.replies.get(&call).map(Arc::as_ref)
    }

    /// The oldest first.
    pub fn all(&self) -> Vec<CachedReply> {
        self.oldest_first.iter().map(|(_, cached)| cached.clone()).collect()
    }

    pub fn remember(&mut self, call: CallId, reply: Arc<[u8]>, now: Instant) {
        while let Some(&(since, (oldest, _))) = self.oldest_first.front()
            && (now - since > KEEP_FOR || self.oldest_first.len() >= MAX_REPLIES)
        {
            self.replies.remove(&oldest);
            self.oldest_first.pop_front();
        }
        self.replies.insert(call, reply.clone());
        self.oldest_first.push_back((now, (call, reply)));
    }
}
