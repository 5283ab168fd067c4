//! Tells when anybody writes a setting of a target, so that nothing has to be polled.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::overrides::settings::{Setting, Target};

const SETTINGS: [&str; 5] = ["cpu.", "io.max", "blkio.throttle.", "memory.high", "memory.low"];

/// Watches are limited for each user. A target that gets none is left to the audit.
pub struct Watcher {
    inotify: OwnedFd,
    /// A unit's cgroup can be two targets.
    by_watch: HashMap<i32, Vec<Arc<Target>>>,
    watches: HashMap<Arc<Target>, Watches>,
}

/// A shell opens a file with `O_TRUNC`, which is an event even if the kernel then refuses the write.
/// Only that changes the file's time, so the two can be told apart if events are counted. inotify
/// merges an event with an equal one before it, which a second watch prevents.
struct Watches {
    dir: i32,
    quota: Option<i32>,
    truncated_at: Option<SystemTime>,
}

/// The targets that may have been written to, each with whether its quota certainly was.
pub type Writes = HashMap<Arc<Target>, bool>;

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, by_watch: HashMap::default(), watches: HashMap::default() })
    }

    /// Watches the files that the target has now.
    pub fn watch(&mut self, target: &Arc<Target>) {
        let add = |path: &Path| inotify::add_watch(&self.inotify, path, WatchFlags::MODIFY).ok();
        let Some(dir) = add(target.dir()) else { return };
        let quota = target.unit().is_none().then(|| add(&target.file(Setting::CpuQuota))).flatten();
        if self.watches.get(target).is_some_and(|old| (old.dir, old.quota) == (dir, quota)) {
            return;
        }
        for watch in [dir].into_iter().chain(quota) {
            self.by_watch.entry(watch).or_default().push(target.clone());
        }
        self.forget(target);
        self.watches
            .insert(target.clone(), Watches { dir, quota, truncated_at: truncated_at(target) });
    }

    pub fn forget(&mut self, target: &Target) {
        let Some(Watches { dir, quota, .. }) = self.watches.remove(target) else { return };
        for watch in [dir].into_iter().chain(quota) {
            let targets = self.by_watch.entry(watch).or_default();
            targets.iter().position(|one| **one == *target).map(|at| targets.swap_remove(at));
            if targets.is_empty() {
                self.by_watch.remove(&watch);
                inotify::remove_watch(&self.inotify, watch).ok();
            }
        }
    }

    /// Those since the last call. If some were lost, every target may have had one.
    pub fn writes(&mut self) -> Writes {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut on_quota = HashMap::<Arc<Target>, u32>::default();
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                on_quota.extend(self.watches.keys().map(|target| (target.clone(), 0)));
            }
            let file = event.file_name().map(|name| name.to_str().unwrap_or_default());
            let is_setting =
                file.is_none_or(|file| SETTINGS.iter().any(|prefix| file.starts_with(prefix)));
            if is_setting && event.events().contains(ReadFlags::MODIFY) {
                for target in self.by_watch.get(&event.wd()).into_iter().flatten() {
                    *on_quota.entry(target.clone()).or_default() += u32::from(file.is_none());
                }
            }
        }
        let judge = |(target, events): (Arc<Target>, u32)| {
            let watches = self.watches.get_mut(&target).filter(|_| events > 0);
            let is_truncated = watches.is_some_and(|watches| {
                std::mem::replace(&mut watches.truncated_at, truncated_at(&target))
                    != watches.truncated_at
            });
            (target, events > u32::from(is_truncated))
        };
        on_quota.into_iter().map(judge).collect()
    }
}

fn truncated_at(target: &Target) -> Option<SystemTime> {
    target.file(Setting::CpuQuota).metadata().and_then(|file| file.modified()).ok()
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
