//! What the engine and the worker tell each other. A newer message on the same thing replaces an
//! older one, so nothing piles up while either is busy.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tenantry_model::LimitId;
use tokio::sync::Notify;

use super::Status;
use super::targets::CoveredShare;
use crate::host::cgroupfs::Pid;
use crate::throttle::wakeup::Wakeup;
use crate::tree::CgroupId;

/// Beyond this many cgroups and processes in one request, the worker looks at all of them.
const MAX_EVENTS: usize = 65_536;

#[derive(Default)]
pub struct Request {
    /// Limits that are new or changed, or that have ended.
    pub limits: HashMap<LimitId, Option<CoveredShare>>,
    /// As in [`Changes`](crate::tree::Changes).
    pub entered: HashSet<CgroupId>,
    pub moved: HashSet<Pid>,
    pub used: HashSet<CgroupId>,
    /// Whether any process may have moved.
    pub has_lost_events: bool,
    /// Whether somebody else has replayed the journal.
    pub is_replayed: bool,
    /// Comes back in a response once all of this has been carried out.
    pub serial: Option<u64>,
    pub is_stopping: bool,
    made_at: Option<Instant>,
}

#[derive(Default)]
pub struct Response {
    pub statuses: HashMap<LimitId, Status>,
    /// v1 `blkio` dirs, each with a v2 cgroup whose processes are in it.
    pub blkio_owners: HashMap<PathBuf, CgroupId>,
    pub serial: Option<u64>,
}

/// Its descriptor is readable once the worker has been woken.
pub struct Mailbox {
    request: Mutex<Request>,
    wakeup: Wakeup,
    response: Mutex<Response>,
    pub responded: Notify,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            request: Mutex::default(),
            wakeup: Wakeup::new()?,
            response: Mutex::default(),
            responded: Notify::new(),
        })
    }

    pub fn request(&self, add: impl FnOnce(&mut Request)) {
        let request = &mut *self.request.lock();
        add(request);
        request.made_at.get_or_insert_with(Instant::now);
        if request.entered.len() + request.moved.len() + request.used.len() > MAX_EVENTS {
            (request.entered, request.moved, request.used) = Default::default();
            request.has_lost_events = true;
        }
        self.wake();
    }

    /// For how long the worker has left a request waiting.
    pub fn delay(&self) -> Duration {
        self.request.lock().made_at.map_or(Duration::ZERO, |at| at.elapsed())
    }

    pub fn wake(&self) {
        self.wakeup.wake();
    }

    /// Makes the descriptor unreadable again, and says whether the worker is to end.
    pub fn acknowledge(&self) -> bool {
        self.wakeup.clear();
        self.request.lock().is_stopping
    }

    pub fn take_request(&self) -> Request {
        let request = &mut *self.request.lock();
        std::mem::replace(
            request,
            Request { is_stopping: request.is_stopping, ..Request::default() },
        )
    }

    pub fn respond(&self, more: Response) {
        if more.statuses.is_empty() && more.blkio_owners.is_empty() && more.serial.is_none() {
            return;
        }
        let response = &mut *self.response.lock();
        response.statuses.extend(more.statuses);
        response.blkio_owners.extend(more.blkio_owners);
        response.serial = more.serial.or(response.serial);
        self.responded.notify_one();
    }

    pub fn take_response(&self) -> Response {
        std::mem::take(&mut self.response.lock())
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}
