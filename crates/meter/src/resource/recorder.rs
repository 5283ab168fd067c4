//! Recording the use of a resource.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tenantry_meter_link::messages::MAX_RESOURCES;
use tenantry_model::Label;

use super::contention::Contention;
use crate::{Workflow, clock, thread};

static RESOURCES: Mutex<Vec<&'static str>> = Mutex::new(Vec::new());

/// The names of this process's resources, in the order of their numbers.
pub fn declared() -> Vec<&'static str> {
    RESOURCES.lock().clone()
}

/// Records how long the current workflow waits for a resource and holds it. The locks and queues
/// of this crate are built on it.
///
/// Clones stand for the same resource. Separate recorders of one name, such as a lock for each
/// file, are reported together.
///
/// ```
/// # fn take_a_connection() {}
/// let connections = tenantry_meter::Recorder::new("shop.database");
///
/// let waiting = connections.wait();
/// let connection = take_a_connection();
/// let _holding = waiting.hold(1); // until it is dropped
/// ```
#[derive(Clone)]
pub struct Recorder {
    index: usize,
    contention: Arc<Mutex<Contention>>,
}

/// A wait for a resource. If it is dropped, the wait counts but no operation does.
#[must_use = "the wait ends when this is dropped"]
pub struct Waiting(Option<Access>);

/// A hold on a resource, which ends when this is dropped.
#[must_use = "the hold ends when this is dropped"]
pub struct Holding {
    access: Access,
    waited: u64,
    weight: Weight,
}

struct Access {
    recorder: Recorder,
    workflow: Workflow,
    since: u64,
}

#[derive(Clone, Copy)]
enum Weight {
    Units(u32),
    /// With the resource's shared load at the start.
    Shared(u64),
}

impl Recorder {
    /// A resource of this name.
    ///
    /// # Panics
    /// Unless the name is made of ASCII letters, digits and `-_.:`, or if the process would have
    /// more than 64 names.
    pub fn new(name: &'static str) -> Self {
        let mut names = RESOURCES.lock();
        let index = names.iter().position(|known| *known == name).unwrap_or_else(|| {
            if let Err(why) = name.parse::<Label>() {
                panic!("{name:?} cannot name a resource: {why}");
            }
            assert!(names.len() < MAX_RESOURCES, "a process may have {MAX_RESOURCES} resources");
            names.push(name);
            names.len() - 1
        });
        Self { index, contention: Arc::default() }
    }

    /// Records an operation that the caller has timed. This is the cheapest way, and takes no
    /// lock, but it cannot tell who was in the way.
    #[inline]
    pub fn record(&self, wait: Duration, hold: Duration) {
        let [wait, hold] = [wait, hold].map(|time| time.as_nanos() as u64);
        thread::with_current(|workflow| self.charge(workflow, [1, wait, hold, hold]));
    }

    /// Begins a wait.
    pub fn wait(&self) -> Waiting {
        self.wait_for(Workflow::current())
    }

    /// Begins a hold that needed no wait. See [`Waiting::hold`].
    pub fn hold(&self, units: u32) -> Holding {
        self.access(Workflow::current()).hold(false, Some(units))
    }

    /// Begins a shared hold that needed no wait. See [`Waiting::share`].
    pub fn share(&self) -> Holding {
        self.access(Workflow::current()).hold(false, None)
    }

    pub(crate) fn wait_for(&self, workflow: Workflow) -> Waiting {
        let access = self.access(workflow);
        self.contention_at(access.since).waiters.join(&access.workflow, 1);
        Waiting(Some(access))
    }

    fn access(&self, workflow: Workflow) -> Access {
        Access { recorder: self.clone(), workflow, since: clock::nanos() }
    }

    fn contention_at(&self, now: u64) -> MutexGuard<'_, Contention> {
        let mut contention = self.contention.lock();
        contention.advance(self.index, now);
        contention
    }

    #[inline]
    fn charge(&self, workflow: &Workflow, figures: [u64; 4]) {
        workflow.apportion(figures, |account, figures| account.record_use(self.index, figures));
    }
}

impl Access {
    fn hold(self, has_waited: bool, units: Option<u32>) -> Holding {
        let now = if has_waited { clock::nanos() } else { self.since };
        let mut contention = self.recorder.contention_at(now);
        if has_waited {
            contention.waiters.leave(&self.workflow, 1);
        }
        let weight =
            units.map_or(Weight::Shared(contention.shared_load), |all| Weight::Units(all.max(1)));
        contention.holders.join(&self.workflow, weight.units());
        drop(contention);
        Holding {
            waited: now.saturating_sub(self.since),
            access: Self { since: now, ..self },
            weight,
        }
    }
}

impl Weight {
    fn units(self) -> u32 {
        if let Self::Units(units) = self { units } else { 1 }
    }
}

impl Waiting {
    /// Ends the wait, and holds so many units of the resource: one lock, one thread, three permits.
    /// The load is the time times the units.
    pub fn hold(self, units: u32) -> Holding {
        self.end(Some(units))
    }

    /// Ends the wait, and holds the resource together with others, as readers hold a lock. Each
    /// moment's load is divided among them.
    pub fn share(self) -> Holding {
        self.end(None)
    }

    fn end(mut self, units: Option<u32>) -> Holding {
        self.0.take().expect("a wait ends once").hold(true, units)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let Some(Access { recorder, workflow, since }) = &self.0 else { return };
        let now = clock::nanos();
        recorder.contention_at(now).waiters.leave(workflow, 1);
        recorder.charge(workflow, [0, now.saturating_sub(*since), 0, 0]);
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let (Access { recorder, workflow, since }, now) = (&self.access, clock::nanos());
        let held = now.saturating_sub(*since);
        let mut contention = recorder.contention_at(now);
        contention.holders.leave(workflow, self.weight.units());
        let load = match self.weight {
            Weight::Units(units) => held.saturating_mul(units.into()),
            Weight::Shared(at_start) => contention.shared_load - at_start,
        };
        drop(contention);
        recorder.charge(workflow, [1, self.waited, held, load]);
    }
}
