//! The socket for metered daemons, and the check of who may connect.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use prost::Message;
use rustix::net::SendFlags;
use tenantry_meter_link::VERSION;
use tenantry_meter_link::messages::{self, DesiredState, Hello};
use tenantry_probes::CounterMaps;
use tenantry_service::{DirError, Lock, Stop};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::connection::{Connection, read_message};
use super::{Daemons, Peer};
use crate::Config;
use crate::host::cgroupfs::{self, Pid};
use crate::host::has_host_pids;
use crate::host::mounts::Hierarchy;
use crate::local::Call;

/// Twice as many as there are counter maps.
const MAX_CONNECTIONS: usize = 128;
/// After a rejected connection, so that repeated attempts cannot keep the agent busy.
const PAUSE: Duration = Duration::from_millis(1);

pub struct MeterListener {
    pub lock: Arc<Lock>,
    pub socket: PathBuf,
    pub config: watch::Receiver<Config>,
    pub cgroups: Hierarchy,
    pub scope: PathBuf,
    pub counter_maps: Mutex<CounterMaps>,
    pub daemons: Daemons,
    pub calls: mpsc::Sender<Call>,
}

impl MeterListener {
    /// The socket is open to all only while the config trusts somebody beside root.
    pub fn listen(&self) -> Result<UnixListener, DirError> {
        let mode = if self.config.borrow().trust.is_empty() { 0o600 } else { 0o666 };
        self.lock.listen(&self.socket, mode)
    }

    pub async fn serve(self, mut listener: UnixListener, stop: Stop) -> anyhow::Result<()> {
        let mut config = self.config.clone();
        let (shared, mut connections) = (Arc::new(self), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                () = stop.cancelled() => return Ok(()),
                accepted = listener.accept() => accepted,
                // A new socket, because a chmod could be redirected in somebody else's folder.
                Ok(()) = config.changed() => {
                    match shared.listen() {
                        Ok(next) => listener = next,
                        Err(why) => tracing::warn!("{:#}", anyhow::Error::new(why)),
                    }
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            if let Ok((stream, _)) = accepted {
                match shared.check(&stream, connections.len()) {
                    Ok(pid) => {
                        connections.spawn(shared.clone().handle(stream, pid));
                        continue;
                    }
                    Err(why) => refuse(&stream, &why),
                }
            }
            sleep(PAUSE).await;
        }
    }

    /// Nothing is read from, or logged about, a process that fails this.
    fn check(&self, stream: &UnixStream, connections: usize) -> anyhow::Result<Pid> {
        let peer = stream.peer_cred()?;
        ensure!(self.config.borrow().trusts(peer.uid()), messages::untrusted(peer.uid()));
        ensure!(connections < MAX_CONNECTIONS, "{MAX_CONNECTIONS} daemons are connected");
        ensure!(has_host_pids()?, "the agent must be in the host's PID namespace to serve daemons");
        Ok(peer.pid().context("the daemon's process is unknown")?.try_into()?)
    }

    async fn handle(self: Arc<Self>, mut stream: UnixStream, pid: Pid) {
        let (peer, map) = match self.clone().handshake(&mut stream, pid).await {
            Ok(admitted) => admitted,
            Err(why) => return refuse(&stream, &why),
        };
        tracing::info!("the daemon {} (process {pid}) connected", peer.name);
        let Self { daemons, calls, config, .. } = &*self;
        let connection = Connection { peer: &peer, daemons, calls, config };
        let Err(why) = connection.serve(stream, map).await;
        tracing::info!("the daemon {} (process {pid}) left: {why:#}", peer.name);
        spawn_blocking(move || self.counter_maps.lock().remove(pid)).await.ok();
    }

    async fn handshake(
        self: Arc<Self>,
        stream: &mut UnixStream,
        pid: Pid,
    ) -> anyhow::Result<(Peer, OwnedFd)> {
        let Hello { version, name } = Hello::decode(&*read_message(stream).await?)?;
        ensure!(
            (1..=VERSION).contains(&version),
            "the daemon speaks version {version} and the agent {VERSION}; upgrade the agent"
        );
        let name = name.parse().context("the daemon's name is not valid")?;
        let path = cgroupfs::cgroup_of(pid, None).context("the daemon has ended")?;
        ensure!(
            path.starts_with(&self.scope),
            "it watches only {:?}, and the daemon is in {path:?}; start the daemon with `tenantry run`, or the agent with `--scope /`",
            self.scope
        );
        let (uid, cgroup) = (stream.peer_cred()?.uid(), self.cgroups.dir(&path).metadata()?.ino());
        let add = move || {
            self.counter_maps.lock().add(pid, cgroup, |map| map.as_fd().try_clone_to_owned())
        };
        Ok((Peer { name, pid, uid, cgroup, path }, spawn_blocking(add).await???))
    }
}

fn refuse(stream: &UnixStream, why: &anyhow::Error) {
    let mut error = Vec::new();
    messages::encode(
        &DesiredState { error: Some(format!("{why:#}")), ..DesiredState::default() },
        &mut error,
    );
    rustix::net::send(stream, &error, SendFlags::NOSIGNAL).ok();
}
