//! The thread that waits for systemd, so that no other has to.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use anyhow::{Context, anyhow};
use foldhash::HashMap;

use super::Journaled;
use crate::overrides::properties::Unit;
use crate::overrides::settings::{Rates, Target};
use crate::overrides::unit::UnitOverrides;
use crate::undo::{Journal, Record};

/// A unit, and its owner's limits if it has been brought to the rates that were asked for.
pub type Done = (Arc<Target>, anyhow::Result<Rates>);

/// The caller has one job for each target at most, which bounds both queues.
pub struct UnitThread {
    jobs: Sender<(Arc<Target>, Rates)>,
    done: Receiver<Done>,
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl UnitThread {
    /// `wake` is called whenever a job is done.
    pub fn start(journal: Journal, wake: impl Fn() + Send + 'static) -> anyhow::Result<Self> {
        let ((jobs, queue), (report, done)) =
            (mpsc::channel::<(Arc<Target>, Rates)>(), mpsc::channel());
        let is_stopping = Arc::new(AtomicBool::new(false));
        let stop = is_stopping.clone();
        let work = move || {
            let mut units = HashMap::default();
            for (target, rates) in queue.iter().take_while(|_| !stop.load(Relaxed)) {
                let outcome = converge(&mut units, &target, &rates, &journal);
                report.send((target, outcome)).ok();
                wake();
            }
        };
        let thread = std::thread::Builder::new().name("systemd".into()).spawn(work);
        Ok(Self { jobs, done, is_stopping, thread: thread.context("cannot start a thread")? })
    }

    pub fn submit(&self, target: Arc<Target>, rates: Rates) -> anyhow::Result<()> {
        self.jobs
            .send((target, rates))
            .map_err(|_| anyhow!("the thread that calls systemd has ended"))
    }

    pub fn take_done(&self) -> Vec<Done> {
        self.done.try_iter().collect()
    }

    /// Waits for the job that is under way, and drops the others.
    pub fn stop(self) {
        self.is_stopping.store(true, Relaxed);
        drop(self.jobs);
        self.thread.join().ok();
    }
}

/// A unit's name, and whether the settings are those that it has on cgroup v1.
type Key = (String, bool);

/// It has no path, since a unit that restarts in another slice keeps its properties. A unit with
/// controllers on both cgroup versions is two targets, each with settings of its own.
fn key_of(target: &Target) -> Key {
    (target.unit().unwrap_or_default().into(), target.is_v1)
}

fn converge(
    units: &mut HashMap<Key, Journaled<UnitOverrides>>,
    target: &Target,
    rates: &Rates,
    journal: &Journal,
) -> anyhow::Result<Rates> {
    journal.undo_earlier()?;
    let guard = journal.try_lock()?.context("the undo journal is being replayed")?;
    let unit = units.entry(key_of(target)).or_default();
    let owner = unit.converge(target, rates, &mut Unit::new(target), &guard, Record::Unit)?;
    if rates.is_empty() {
        units.remove(&key_of(target));
    }
    Ok(owner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::overrides::settings::Writer;

    #[test]
    fn a_units_overrides_follow_it_to_another_slice_but_not_to_another_cgroup_version() {
        let key = |dir: &str, is_v1| {
            key_of(&Target::new(dir, is_v1, Writer::Systemd("etl.service".into())))
        };
        assert_eq!(key("/a.slice/etl.service", false), key("/b.slice/etl.service", false));
        assert_ne!(key("/a.slice/etl.service", false), key("/cpu/a.slice/etl.service", true));
    }
}
