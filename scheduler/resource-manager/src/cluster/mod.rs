//! Applications, containers and nodes, as one deterministic state machine.
//!
//! Only applications and drains go into the journal. After a restart the nodes say which containers there are
//! and the masters what they want; what nobody has mentioned in time is lost.

mod accounting;
mod admission;
mod allocate;
mod application;
mod container;
mod nodes;
mod placement;
mod preemption;
#[cfg(test)]
mod tests;
mod view;
mod yarn_master;
mod yarn_requests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tenantry_yarn::messages::{Exit, FinalStatus};
use tenantry_yarn::status::{Cost, Status};
use tenantry_yarn::store::{Store, Url};
use tenantry_yarn::{ApiError, ApplicationId, ContainerId, Name};

pub use self::application::Record;
use self::application::{Application, AttemptState, Phase};
pub use self::container::START_TIMEOUT;
use self::container::{Container, StopCause};
use self::nodes::Node;
pub use self::yarn_master::Allocation;

/// As in YARN. A master is part of its workflow, and may be throttled hard.
const MASTER_EXPIRY: Duration = Duration::from_secs(600);
/// How long a master may run on after it has unregistered. MapReduce's takes five seconds.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);
/// Every node that is alive reports within this time.
const NODE_REPORT_WINDOW: Duration = Duration::from_secs(2);

/// How the nodes are shared.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The queues, with their weights.
    pub queues: BTreeMap<String, f64>,
    /// How long a container turns down nodes that lack its data.
    pub locality_wait: Duration,
    /// How long a queue stays below its share before others' containers are stopped.
    pub preempt_after: Duration,
    /// How long a node may be silent.
    pub dead_after: Duration,
}

pub struct Cluster {
    settings: Settings,
    /// Since 1970, like all times here.
    now: Duration,
    started: Duration,
    last_id: ApplicationId,
    last_id_at: Duration,
    /// Whether the journal had applications that were not over.
    has_recovered: bool,
    applications: BTreeMap<ApplicationId, Application>,
    containers: BTreeMap<ContainerId, Container>,
    nodes: BTreeMap<String, Node>,
    /// The hosts whose nodes get no new containers.
    pub drained: BTreeSet<String>,
    /// The queues that preemption would help, and since when.
    starved: BTreeMap<String, Duration>,
    /// Whether another round of placement may come to something.
    is_dirty: bool,
    changed: BTreeSet<ApplicationId>,
    cleanups: Vec<(ApplicationId, Store, Url)>,
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

impl Cluster {
    /// Of two records for one application, the later counts.
    pub fn recover(settings: Settings, records: Vec<Record>, now: Duration) -> Self {
        let recover = |record: Record| (record.submission.id, Application::recover(record, now));
        let applications: BTreeMap<_, _> = records.into_iter().map(recover).collect();
        // The clock may have been set back.
        let earliest = applications.keys().next_back().map_or(0, |id| id.stamp + 1);
        Self {
            settings,
            now,
            started: now,
            last_id: ApplicationId { stamp: millis(now).max(earliest), number: 0 },
            last_id_at: Duration::ZERO,
            has_recovered: applications.values().any(|it| !it.has_ended()),
            applications,
            containers: BTreeMap::new(),
            nodes: BTreeMap::new(),
            drained: BTreeSet::new(),
            starved: BTreeMap::new(),
            is_dirty: false,
            changed: BTreeSet::new(),
            cleanups: Vec::new(),
        }
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    pub fn kill(&mut self, id: ApplicationId) -> Result<Status, ApiError> {
        self.set_final_status(id, FinalStatus::Killed);
        self.status(id)
    }

    /// Its scratch directory has been dealt with.
    pub fn cleanup_done(&mut self, id: ApplicationId) {
        if let Some(application) = self.applications.get_mut(&id) {
            application.finish(self.now);
            self.changed.insert(id);
        }
    }

    pub fn tick(&mut self) {
        self.expire_nodes();
        self.expire_masters();
        self.containers.values_mut().for_each(|container| container.expire(self.now));
        self.evict_completed();
        self.is_dirty = true;
        self.schedule();
        self.preempt();
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The records that must be in the journal before any reply shows what has happened.
    pub fn take_changes(&mut self) -> Vec<&Record> {
        let changed = std::mem::take(&mut self.changed);
        changed.iter().filter_map(|id| Some(&self.applications.get(id)?.record)).collect()
    }

    /// Directories to delete. Each is to be answered with [`Self::cleanup_done`].
    pub fn take_cleanups(&mut self) -> Vec<(ApplicationId, Store, Url)> {
        std::mem::take(&mut self.cleanups)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.applications.values().map(|application| &application.record)
    }

    /// Whether a node may yet turn up with containers from before the start.
    fn is_recovering(&self) -> bool {
        self.has_recovered && self.now - self.started < self.settings.dead_after
    }

    fn awaits_node_reports(&self) -> bool {
        self.has_recovered && self.now - self.started < NODE_REPORT_WINDOW
    }

    fn containers_of(&self, id: ApplicationId) -> impl Iterator<Item = (&ContainerId, &Container)> {
        // Attempts count from 1.
        let before = ContainerId { application: id, attempt: 0, name: Name::master() };
        self.containers.range(before..).take_while(move |(it, _)| it.application == id)
    }

    /// Stops the containers of an application that are not `wanted`, and forgets those that have ended.
    fn prune(&mut self, id: ApplicationId, wanted: impl Fn(&ContainerId) -> bool) {
        let unwanted = self.containers_of(id).map(|(id, _)| id.clone()).filter(|id| !wanted(id));
        for id in unwanted.collect::<Vec<_>>() {
            match self.containers.get_mut(&id) {
                Some(container) if container.is_live() => container.stop(StopCause::Released),
                _ => drop(self.containers.remove(&id)),
            }
        }
    }

    fn set_final_status(&mut self, id: ApplicationId, final_status: FinalStatus) {
        if let Some(application) = self.applications.get_mut(&id).filter(|it| it.is_active()) {
            application.set_final_status(final_status);
            self.changed.insert(id);
            self.prune(id, |_| false);
            self.is_dirty = true;
        }
    }

    fn container_ended(&mut self, id: &ContainerId, end: Exit, cost: Cost) {
        self.is_dirty = true;
        let Some(application) = self.applications.get_mut(&id.application) else { return };
        let total = &mut application.record.cost;
        total.cpu_seconds += cost.cpu_seconds;
        total.peak_memory_bytes = total.peak_memory_bytes.max(cost.peak_memory_bytes);
        if !application.is_current(id.attempt) {
            self.containers.remove(id);
        } else if id.name.is_master() {
            self.master_ended(id.application, end);
        }
    }

    /// Its containers end with it.
    fn master_ended(&mut self, id: ApplicationId, end: Exit) {
        if let Some(application) = self.applications.get_mut(&id)
            && let AttemptState::Running { node } = application.attempt()
        {
            application.master_ended(node.clone(), end, self.now);
            self.changed.insert(id);
            self.prune(id, |_| false);
        }
    }

    fn expire_masters(&mut self) {
        let end_of = |application: &Application| {
            let master = self.containers.get(&application.container(Name::master()));
            if master.is_none() && !self.is_recovering() {
                return Some(Exit::Interrupted("its node did not report after a restart".into()));
            }
            let must_register = application.record.submission.context.is_yarn();
            let granted_at = master.filter(|_| must_register).map(|it| it.granted_at);
            let last_contact = application.last_heartbeat.or(granted_at);
            let is_late = last_contact.is_some_and(|at| self.now - at > MASTER_EXPIRY);
            is_late.then(|| Exit::Failed("it has been silent for ten minutes".into()))
        };
        let active = self.applications.iter().filter(|(_, it)| it.is_active());
        let ends: Vec<_> = active.filter_map(|(id, it)| Some((*id, end_of(it)?))).collect();
        ends.into_iter().for_each(|(id, end)| self.master_ended(id, end));

        let deadline = millis(self.now.saturating_sub(EXIT_TIMEOUT));
        let is_late = |it: &&Application| {
            !it.has_ended() && it.record.unregistered_ms().is_some_and(|at| at < deadline)
        };
        let late = self.applications.values().filter(is_late).map(|it| it.record.submission.id);
        for id in late.collect::<Vec<_>>() {
            self.prune(id, |_| false);
        }
    }

    /// Does what has become possible.
    fn schedule(&mut self) {
        if !self.awaits_node_reports() && std::mem::take(&mut self.is_dirty) {
            self.start_cleanups();
            self.place();
        }
    }

    /// A task that still ran could make the scratch directory anew, so that goes last.
    fn start_cleanups(&mut self) {
        let is_due = |(id, it): &(&ApplicationId, &Application)| {
            matches!(it.record.phase, Phase::Ending { .. })
                && !it.is_cleaning_up
                && self.containers_of(**id).next().is_none()
        };
        let due: Vec<_> = self.applications.iter().filter(is_due).map(|(id, _)| *id).collect();
        for id in due {
            let application = self.applications.get_mut(&id).expect("it was just listed");
            application.is_cleaning_up = true;
            let submission = &application.record.submission;
            let (user, workflow) = (submission.context.user.clone(), Some(application.workflow()));
            match submission.scratch.clone() {
                Some(scratch) => self.cleanups.push((id, Store { user, workflow }, scratch)),
                None => self.cleanup_done(id),
            }
        }
    }

    fn evict_completed(&mut self) {
        for id in Record::beyond_retention(self.records()) {
            self.applications.remove(&id);
        }
    }
}
