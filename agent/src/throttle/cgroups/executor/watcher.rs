//! Tells when anybody writes a setting of a target, so that nothing has to be polled.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::throttle::cgroups::settings::{Setting, Target};

const SETTINGS: [&str; 3] = ["cpu.", "io.max", "blkio.throttle."];

/// Watches are limited for each user. A target that gets none is left to the audit.
pub struct Watcher {
    inotify: OwnedFd,
    /// A unit's cgroup can be two targets.
    by_watch: HashMap<i32, Vec<Arc<Target>>>,
    watches: HashMap<Arc<Target>, i32>,
}

/// A write to a target.
pub struct Write {
    pub target: Arc<Target>,
    pub is_to_quota: bool,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, by_watch: HashMap::new(), watches: HashMap::new() })
    }

    /// Watches the directory that the target has now.
    pub fn watch(&mut self, target: &Arc<Target>) {
        let Ok(watch) = inotify::add_watch(&self.inotify, target.dir(), WatchFlags::MODIFY) else {
            return;
        };
        if self.watches.get(target) != Some(&watch) {
            self.forget(target);
            self.watches.insert(target.clone(), watch);
            self.by_watch.entry(watch).or_default().push(target.clone());
        }
    }

    pub fn forget(&mut self, target: &Target) {
        let Some(watch) = self.watches.remove(target) else { return };
        let others = self.by_watch.entry(watch).or_default();
        others.retain(|other| **other != *target);
        if others.is_empty() {
            self.by_watch.remove(&watch);
            inotify::remove_watch(&self.inotify, watch).ok();
        }
    }

    /// The writes since the last call. If some were lost, every target may have had one.
    pub fn writes(&self) -> Vec<Write> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut writes) =
            (inotify::Reader::new(&self.inotify, &mut buffer), Vec::new());
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                writes.extend(
                    self.watches
                        .keys()
                        .map(|target| Write { target: target.clone(), is_to_quota: false }),
                );
            }
            let file = event.file_name().and_then(|name| name.to_str().ok()).unwrap_or_default();
            if SETTINGS.iter().any(|prefix| file.starts_with(prefix)) {
                writes.extend(self.by_watch.get(&event.wd()).into_iter().flatten().map(|target| {
                    Write {
                        target: target.clone(),
                        is_to_quota: file == Setting::CpuQuota.file(target.is_v1),
                    }
                }));
            }
        }
        writes
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
