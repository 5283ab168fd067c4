//! The thread that waits for systemd, so that no other has to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use anyhow::{Context, anyhow};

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
            let mut units = HashMap::new();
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

/// Units go by name, since one that restarts in another slice is another target.
fn converge(
    units: &mut HashMap<String, Journaled<UnitOverrides>>,
    target: &Target,
    rates: &Rates,
    journal: &Journal,
) -> anyhow::Result<Rates> {
    journal.undo_earlier()?;
    let guard = journal.try_lock()?.context("the undo journal is being replayed")?;
    let name = target.unit().unwrap_or_default();
    let unit = units.entry(name.into()).or_default();
    let owner = unit.converge(target, rates, &mut Unit::new(target), &guard, Record::Unit)?;
    if rates.is_empty() {
        units.remove(name);
    }
    Ok(owner)
}
