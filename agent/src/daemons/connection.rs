//! The connection to one daemon. An invalid message closes it, and affects nothing else.

use std::convert::Infallible;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use prost::Message;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tenantry_meter_link::messages::{
    self, Child, DaemonMessage, DesiredState, MAX_POINTS, MAX_UP_BYTES, Status, Update,
};
use tenantry_model::{Label, Workflow};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, sleep_until, timeout};

use super::{Daemon, Daemons, Peer, children};
use crate::Config;
use crate::host::cgroupfs;
use crate::local::Call;

const READ_TIMEOUT: Duration = Duration::from_secs(8);
const PERIOD: Duration = Duration::from_millis(100);
const MAX_BYTES_PER_PERIOD: usize = 512 << 10;
const MESSAGE_OVERHEAD_BYTES: usize = 64;
const MAX_CHILDREN_WAITING: usize = 1024;
const CHECK_CGROUP_EVERY: Duration = Duration::from_secs(1);

pub struct Connection<'a> {
    pub peer: &'a Peer,
    pub daemons: &'a Daemons,
    pub calls: &'a mpsc::Sender<Call>,
    pub config: &'a watch::Receiver<Config>,
}

impl Connection<'_> {
    pub async fn serve(&self, mut stream: UnixStream, map: OwnedFd) -> anyhow::Result<Infallible> {
        let daemon = Daemon::new(self.peer.name.clone(), self.peer.cgroup, Workflow::other());
        let desired = daemon.desired.subscribe();
        self.daemons.lock().daemons.insert(self.peer.pid, daemon);
        self.daemons.changes.notify_one();

        let (reader, writer) = stream.split();
        let (child_sender, children) = mpsc::channel(MAX_CHILDREN_WAITING);
        let mut config = self.config.clone();
        let end = tokio::select! {
            end = self.read_updates(reader, child_sender) => end,
            end = send_desired_state(writer, desired, map) => end,
            end = children::adopt_all(self.peer, children, self.calls) => end,
            end = self.watch_cgroup() => end,
            Ok(_) = config.wait_for(|config| !config.trusts(self.peer.uid)) => {
                Err(anyhow!("its user is no longer trusted"))
            }
        };
        self.daemons.lock().daemons.remove(&self.peer.pid);
        self.daemons.changes.notify_one();
        end
    }

    async fn read_updates(
        &self,
        reader: ReadHalf<'_>,
        child_sender: mpsc::Sender<Child>,
    ) -> anyhow::Result<Infallible> {
        let (mut reader, mut began, mut bytes) = (BufReader::new(reader), Instant::now(), 0);
        loop {
            let message = read_message(&mut reader).await?;
            if let Some(update) = DaemonMessage::decode(&*message)?.update {
                self.on_update(update, &child_sender)?;
            }
            // A flood is read more slowly, which holds up its sender and nobody else.
            bytes += MESSAGE_OVERHEAD_BYTES + message.len();
            if bytes >= MAX_BYTES_PER_PERIOD {
                sleep_until((began + PERIOD).into()).await;
                (began, bytes) = (Instant::now(), 0);
            }
        }
    }

    fn on_update(&self, update: Update, child_sender: &mpsc::Sender<Child>) -> anyhow::Result<()> {
        let table = &mut *self.daemons.lock();
        let daemon =
            table.daemons.get_mut(&self.peer.pid).context("it is not in the daemon table")?;
        match update {
            Update::Work(work) => table.inbox.add_work(daemon, work)?,
            Update::WaitAttribution(blame) => table.inbox.add_blame(daemon, blame)?,
            Update::Status(status) => {
                ensure!(status.points.len() <= MAX_POINTS, "it has over {MAX_POINTS} points");
                status.points.keys().try_for_each(|point| point.parse::<Label>().map(drop))?;
                if daemon.status.as_ref().is_none_or(|(last, _)| affects_shares(last, &status)) {
                    self.daemons.changes.notify_one();
                }
                daemon.status = Some((status, Instant::now()));
                daemon.reports = daemon.reports.saturating_add(1);
            }
            // With too many waiting, it stays in the daemon's cgroup.
            Update::Child(child) => drop(child_sender.try_send(child)),
        }
        Ok(())
    }

    /// A daemon that has been moved comes back at once, and is then known by its new cgroup.
    async fn watch_cgroup(&self) -> anyhow::Result<Infallible> {
        loop {
            sleep(CHECK_CGROUP_EVERY).await;
            let path = cgroupfs::cgroup_of(self.peer.pid, None);
            ensure!(
                path.as_ref() == Some(&self.peer.path),
                "it is no longer in {:?}",
                self.peer.path
            );
        }
    }
}

/// Whether a daemon has applied new limits, or has woken, gone idle or begun to be held back.
fn affects_shares(last: &Status, next: &Status) -> bool {
    let kind = |(limit, demand): (&u64, &f64)| (*limit, *demand > 0.0, demand.is_finite());
    (last.serial, &last.points) != (next.serial, &next.points)
        || !last.demands.iter().map(kind).eq(next.demands.iter().map(kind))
}

async fn send_desired_state(
    mut writer: WriteHalf<'_>,
    mut desired: watch::Receiver<DesiredState>,
    map: OwnedFd,
) -> anyhow::Result<Infallible> {
    let mut map = Some(map);
    loop {
        desired.changed().await?;
        let mut message = Vec::new();
        messages::encode(&*desired.borrow_and_update(), &mut message);
        let sent = map.take().map_or(Ok(0), |map| send_with(writer.as_ref(), &message, map))?;
        writer.write_all(&message[sent..]).await?;
    }
}

/// Sends as much as there is room for, which on a new socket is more than nothing.
fn send_with(stream: &UnixStream, message: &[u8], map: OwnedFd) -> rustix::io::Result<usize> {
    let (counter_maps, mut space) =
        ([map.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&counter_maps));
    rustix::net::sendmsg(stream, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL)
}

pub async fn read_message(reader: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Vec<u8>> {
    let read = async {
        let mut prefix = [0; 4];
        reader.read_exact(&mut prefix).await.map_err(|_| anyhow!("the connection was closed"))?;
        let mut message = vec![0; messages::length(prefix, MAX_UP_BYTES)?];
        reader.read_exact(&mut message).await?;
        Ok(message)
    };
    timeout(READ_TIMEOUT, read).await.map_err(|_| anyhow!("it was silent for {READ_TIMEOUT:?}"))?
}
