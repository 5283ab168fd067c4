//! The calls of a master in YARN's protocol: register, allocate and finish.
//!
//! Only its registration is in the journal. A new leader tells it to register again, and it then
//! repeats what it still wants.

use std::collections::BTreeSet;

use tenantry_hdfs::{Kind, Result, bail, ensure};
use tenantry_yarn::hadoop::{AttemptId, wire};
use tenantry_yarn::messages::{FinalStatus, MAX_ASKS, host_of};
use tenantry_yarn::status::{Endpoint, LiveContainer};
use tenantry_yarn::{ContainerId, Name, Resources};

use super::accounting::Accounting;
use super::application::{Application, Registration};
use super::container::{State, StopCause};
use super::yarn_requests::{RequestKey, RequestTable};
use super::{Cluster, millis};

const MAX_URL_BYTES: usize = 2048;

/// What this leader knows of a master since it has registered.
pub struct Session {
    requests: RequestTable,
    /// Those that the master has yet to hear of.
    grants: Vec<(Name, RequestKey)>,
    /// Releases of containers that no node has reported to this leader yet.
    early_releases: BTreeSet<ContainerId>,
    /// The nodes of whose loss it has been told.
    lost_nodes: BTreeSet<String>,
    /// It is sent again if the master repeats its call.
    last_allocation: Allocation,
}

impl Session {
    pub fn on_grant(&mut self, name: Name, key: RequestKey, node: &str) {
        self.requests.on_grant(key, node);
        self.grants.push((name, key));
    }
}

/// The reply to an allocate call. The grants have yet to get their tokens.
#[derive(Clone, Default)]
pub struct Allocation {
    pub reply: wire::Allocated,
    pub grants: Vec<(LiveContainer, RequestKey)>,
    pub user: String,
    pub workflow: String,
    pub submitted_ms: u64,
}

impl Cluster {
    pub fn register_master(
        &mut self,
        attempt: AttemptId,
        endpoint: Endpoint,
    ) -> Result<wire::Registered> {
        let is_short = endpoint.host.len().max(endpoint.tracking_url.len()) <= MAX_URL_BYTES;
        ensure!(is_short, Kind::BadMasterRequest, "a host or a URL has over {MAX_URL_BYTES} bytes");
        let largest_container = self.largest_beside(attempt).into();
        let application = self.current(attempt)?;
        let queue = application.queue().into();
        if application.session.is_none() {
            let slot = application.registration_mut();
            let epoch = slot.as_ref().map_or(0, |earlier| earlier.epoch + 1);
            *slot = Some(Registration { endpoint, epoch, finished_ms: None });
            application.session = Some(Session {
                requests: RequestTable::new(epoch),
                grants: Vec::new(),
                early_releases: BTreeSet::new(),
                lost_nodes: BTreeSet::new(),
                last_allocation: Allocation::default(),
            });
            self.changed.insert(attempt.application);
        }
        use wire::registered::Scheduled::{Cpu, Memory};
        Ok(wire::Registered {
            largest_container,
            queue,
            scheduled: vec![Memory.into(), Cpu.into()],
        })
    }

    pub fn allocate_for_yarn(
        &mut self,
        attempt: AttemptId,
        request: wire::Allocate,
    ) -> Result<Allocation> {
        let response_id = request.response_id.wrapping_add(1) & i32::MAX;
        // One of its threads may still call while another unregisters.
        if self.has_unregistered(attempt) {
            let reply = wire::Allocated { response_id, ..wire::Allocated::default() };
            return Ok(Allocation { reply, ..Allocation::default() });
        }
        let last = &self.session(attempt)?.last_allocation;
        match last.reply.response_id {
            id if id == response_id => return Ok(last.clone()),
            id if id == request.response_id => {}
            id => bail!(Kind::BadMasterRequest, "the last response had the ID {id}"),
        }
        let seen = Vec::from_iter(last.reply.completed.iter().map(|it| ContainerId::from(it.id)));
        self.check_yarn_request(attempt, &request)?;
        let updated = self.session(attempt)?.requests.update(request.requests, request.blacklist);
        updated.map_err(|why| Kind::BadResourceRequest.because(why))?;

        seen.iter().for_each(|id| drop(self.containers.remove(id)));
        self.release(attempt, request.releases)?;
        self.record_heartbeat(attempt, request.progress, request.tracking_url)?;
        self.refresh_asks(attempt)?;
        self.schedule();
        let allocation = self.allocation(attempt, response_id)?;
        self.session(attempt)?.last_allocation = allocation.clone();
        Ok(allocation)
    }

    /// Decides the application. Its master is left to exit by itself, since it may still clean up
    /// and answer its client.
    pub fn finish_master(&mut self, attempt: AttemptId, final_status: FinalStatus) -> Result<()> {
        if self.has_unregistered(attempt) {
            return Ok(());
        }
        let (now, application) = (millis(self.now), self.current(attempt)?);
        application.registration_mut().as_mut().ok_or_else(not_registered)?.finished_ms = Some(now);
        application.set_final_status(final_status);
        self.changed.insert(attempt.application);
        self.prune(attempt.application, |id| *id == attempt.container(Name::master()));
        self.is_dirty = true;
        Ok(())
    }

    fn current(&mut self, attempt: AttemptId) -> Result<&mut Application> {
        let AttemptId { application: id, number } = attempt;
        let application = self.applications.get_mut(&id).filter(|it| it.is_current(number));
        application.ok_or_else(|| Kind::NoAttempt.because(format!("this master of {id} is over")))
    }

    fn session(&mut self, attempt: AttemptId) -> Result<&mut Session> {
        self.current(attempt)?.session.as_mut().ok_or_else(not_registered)
    }

    fn has_unregistered(&self, attempt: AttemptId) -> bool {
        let record = self.applications.get(&attempt.application).map(|it| &it.record);
        record.is_some_and(|it| {
            it.attempts.len() == attempt.number as usize && it.unregistered_ms().is_some()
        })
    }

    fn largest_beside(&self, attempt: AttemptId) -> Resources {
        let master = self.containers.get(&attempt.container(Name::master()));
        self.largest_container(master).unwrap_or(Resources::UNLIMITED)
    }

    fn check_yarn_request(&self, attempt: AttemptId, request: &wire::Allocate) -> Result<()> {
        let bad = Kind::BadResourceRequest;
        ensure!(request.resizes.is_empty(), bad, "a container cannot be resized");
        ensure!(request.constrained_requests.is_empty(), bad, "there are no placement constraints");
        let (master, largest) =
            (self.containers.get(&attempt.container(Name::master())), self.largest_beside(attempt));
        let wanted = || request.requests.iter().filter(|it| it.count > 0);
        ensure!(wanted().all(|it| it.node_label().is_empty()), bad, "there are no node labels");
        for key in BTreeSet::from_iter(wanted().map(RequestKey::of)) {
            self.check_size(key.size().rounded_up(largest), master)
                .map_err(|why| bad.because(why))?;
        }
        Ok(())
    }

    fn release(&mut self, attempt: AttemptId, releases: Vec<wire::ContainerId>) -> Result<()> {
        let mut ids = std::mem::take(&mut self.session(attempt)?.early_releases);
        let is_own = |id: &ContainerId| AttemptId::from(id) == attempt && !id.name.is_master();
        ids.extend(releases.into_iter().map(ContainerId::from).filter(is_own));
        ids.retain(|id| {
            self.containers.get_mut(id).map(|it| it.stop(StopCause::Released)).is_none()
        });
        if self.is_recovering() {
            self.session(attempt)?.early_releases = ids.into_iter().take(MAX_ASKS).collect();
        }
        Ok(())
    }

    fn record_heartbeat(
        &mut self,
        attempt: AttemptId,
        progress: f32,
        tracking_url: Option<String>,
    ) -> Result<()> {
        let (now, application) = (self.now, self.current(attempt)?);
        application.last_heartbeat = Some(now);
        let done = if progress.is_nan() { 0.0 } else { progress.clamp(0.0, 1.0) };
        application.record.progress.stages = [("progress".into(), done.into())].into();
        let url = tracking_url.filter(|url| url.len() <= MAX_URL_BYTES);
        if let (Some(url), Some(registration)) = (url, application.registration_mut()) {
            registration.endpoint.tracking_url = url;
        }
        Ok(())
    }

    fn refresh_asks(&mut self, attempt: AttemptId) -> Result<()> {
        let mut grants = std::mem::take(&mut self.session(attempt)?.grants);
        let is_lost = |(name, _): &mut (Name, RequestKey)| {
            !self.containers.get(&attempt.container(name.clone())).is_some_and(|it| it.is_wanted())
        };
        let lost: Vec<_> = grants.extract_if(.., is_lost).collect();
        for (name, key) in lost {
            self.containers.remove(&attempt.container(name));
            self.session(attempt)?.requests.ask_again(key);
        }
        let room = MAX_ASKS.saturating_sub(self.containers_of(attempt.application).count());
        let (largest, now) = (self.largest_beside(attempt), self.now);
        let names_hosts = self.session(attempt)?.requests.names_hosts();
        let nodes = self.nodes.keys().filter(|_| names_hosts);
        let hosts = nodes.map(|address| host_of(address).into()).collect();
        let Application { session, pending, .. } = self.current(attempt)?;
        let session = session.as_mut().ok_or_else(not_registered)?;
        session.grants = grants;
        *pending = session.requests.asks(std::mem::take(pending), room, largest, &hosts, now);
        self.is_dirty |= pending.iter().any(|it| it.since == now);
        Ok(())
    }

    fn allocation(&mut self, attempt: AttemptId, response_id: i32) -> Result<Allocation> {
        let lost = self.nodes.iter().filter(|(_, node)| !node.is_alive());
        let lost: BTreeSet<_> = lost.map(|(address, _)| address.clone()).collect();
        let session = self.session(attempt)?;
        let grants = std::mem::take(&mut session.grants);
        let lost_before = std::mem::replace(&mut session.lost_nodes, lost.clone());
        let changed = lost.symmetric_difference(&lost_before);
        let changed = changed.filter_map(|address| self.nodes.get_key_value(address));

        let own = self.containers_of(attempt.application);
        let completed = own.filter_map(|(id, container)| match &container.state {
            State::Ended { exit, code } => Some(wire::ContainerStatus::of(id, Some((exit, *code)))),
            _ => None,
        });
        // Memory is of no use on a node whose cores are all taken.
        let free = Accounting::of(self).free.into_values().filter(|free| free.cores > 0);
        let reply = wire::Allocated {
            response_id,
            completed: completed.collect(),
            headroom: free.sum::<Resources>().into(),
            updated_nodes: changed.map(|node| (&self.node_status(node)).into()).collect(),
            nodes: (self.nodes.len() - lost.len()) as i32,
            ..wire::Allocated::default()
        };
        let grant = |(name, key): (Name, RequestKey)| {
            let (id, container) = self.containers.get_key_value(&attempt.container(name))?;
            Some((container.describe(id), key))
        };
        let application = &self.applications[&attempt.application];
        Ok(Allocation {
            reply,
            grants: grants.into_iter().filter_map(grant).collect(),
            user: application.record.submission.context.user.clone(),
            workflow: application.workflow(),
            submitted_ms: application.record.submitted_ms,
        })
    }
}

fn not_registered() -> tenantry_hdfs::Exception {
    Kind::NotRegistered.because("this master has not registered with this resource manager")
}
