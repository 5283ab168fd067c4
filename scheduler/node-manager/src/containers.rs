//! The table of this node's containers, whether the resource manager or a master has started them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use parking_lot::{Condvar, Mutex};
use tenantry_meter::Workflow;
use tenantry_service::journal::Fence;
use tenantry_yarn::messages::{Completion, ContainerStatus, Exit, Launch};
use tenantry_yarn::status::Cost;
use tenantry_yarn::{ContainerId, Resources, exit_code};

use crate::process::Control;
use crate::{Node, container};

const MAX_CONTAINERS: usize = 16_384;
const MAX_REMEMBERED_ENDS: usize = 10_000;
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Containers {
    state: Mutex<State>,
    on_exit: Condvar,
}

#[derive(Default)]
struct State {
    /// Those that run, and those whose end the resource manager has yet to acknowledge.
    entries: BTreeMap<ContainerId, Entry>,
    /// The exit codes of earlier ones, the oldest first. Their tokens must not start them again.
    acknowledged: VecDeque<(ContainerId, i32)>,
    has_unreported_exit: bool,
    fence: Fence,
    is_closed: bool,
}

struct Entry {
    resources: Resources,
    control: Arc<Control>,
    end: Option<Completion>,
}

/// What is known of one container.
pub enum Found {
    Running(Arc<Control>),
    Ended(Exit, i32),
}

impl State {
    fn find(&self, id: &ContainerId) -> Option<Found> {
        let Some(entry) = self.entries.get(id) else {
            let (_, code) = self.acknowledged.iter().find(|(other, _)| other == id)?;
            return Some(Found::Ended(Exit::Succeeded, *code));
        };
        Some(match &entry.end {
            None => Found::Running(entry.control.clone()),
            Some(end) => Found::Ended(end.exit.clone(), end.code),
        })
    }
}

impl Containers {
    /// Whether to obey the resource manager of this term.
    pub fn admits(&self, epoch: u64) -> bool {
        self.state.lock().fence.admits(epoch, Instant::now())
    }

    /// Fails only if the container is not in the table afterwards, or was before.
    pub fn start(node: &Arc<Node>, launch: Launch) -> anyhow::Result<()> {
        let (id, control) = (launch.id.clone(), Arc::<Control>::default());
        let mut state = node.containers.state.lock();
        ensure!(!state.is_closed, "this node manager is shutting down");
        ensure!(state.find(&id).is_none(), "{id} has been started before");
        ensure!(state.entries.len() < MAX_CONTAINERS, "this node has {MAX_CONTAINERS} containers");
        let entry = Entry { resources: launch.resources, control: control.clone(), end: None };
        state.entries.insert(id.clone(), entry);
        drop(state);
        if let Err(why) = spawn(node.clone(), launch, control) {
            let exit = Exit::Failed(format!("{why:#}"));
            let end = Completion { exit, code: exit_code::UNKNOWN, cost: Cost::default() };
            node.containers.record_exit(id, end);
        }
        Ok(())
    }

    pub fn find(&self, id: &ContainerId) -> Option<Found> {
        self.state.lock().find(id)
    }

    /// For a heartbeat.
    pub fn report(&self) -> Vec<ContainerStatus> {
        let mut state = self.state.lock();
        state.has_unreported_exit = false;
        let status = |(id, entry): (&ContainerId, &Entry)| ContainerStatus {
            id: id.clone(),
            resources: entry.resources,
            end: entry.end.clone(),
        };
        state.entries.iter().map(status).collect()
    }

    /// Stops or forgets those of a [report](Self::report) that are not to be kept. What has started or
    /// ended since that report is left for the next.
    pub fn reconcile(&self, reported: Vec<ContainerStatus>, keep: &[ContainerId]) {
        let mut state = self.state.lock();
        for ContainerStatus { id, end, .. } in reported {
            match end {
                _ if keep.contains(&id) => {}
                None => state.entries[&id].control.stop(exit_code::ABORTED),
                Some(end) => {
                    state.entries.remove(&id);
                    // The resource manager may send a master's launch again after a failover.
                    if id.name.number().is_some() && !id.name.is_master() {
                        state.acknowledged.push_back((id, end.code));
                    }
                }
            }
        }
        let excess = state.acknowledged.len().saturating_sub(MAX_REMEMBERED_ENDS);
        state.acknowledged.drain(..excess);
    }

    /// Returns at once if one has ended since the last report.
    pub fn await_exit(&self, timeout: Duration) {
        let mut state = self.state.lock();
        self.on_exit.wait_while_for(&mut state, |state| !state.has_unreported_exit, timeout);
    }

    /// Stops all, and lets them clean up before the guardian does.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.entries.values().for_each(|entry| entry.control.stop(exit_code::ABORTED));
        while state.entries.values().any(|entry| entry.end.is_none())
            && !self.on_exit.wait_for(&mut state, STOP_TIMEOUT).timed_out()
        {}
    }

    fn record_exit(&self, id: ContainerId, end: Completion) {
        let mut state = self.state.lock();
        state.entries.entry(id).and_modify(|entry| entry.end = Some(end));
        state.has_unreported_exit = true;
        self.on_exit.notify_all();
    }
}

fn spawn(node: Arc<Node>, launch: Launch, control: Arc<Control>) -> anyhow::Result<()> {
    // Root makes paths of these.
    Workflow::new(&launch.workflow)?;
    launch.context.check()?;
    let app = node.apps.get_or_create(&launch, &node)?;
    thread::Builder::new().name("container".into()).spawn(move || {
        let end = container::run(&node, &app, &launch, &control);
        node.containers.record_exit(launch.id, end);
    })?;
    Ok(())
}
