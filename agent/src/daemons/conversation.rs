//! Talking to one daemon. Anything that makes no sense ends the conversation, and nothing else.

use std::convert::Infallible;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use prost::Message;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tenantry_meter_link::messages::{
    self, Child, MAX_POINTS, MAX_UP_BYTES, News, Orders, Status, Up,
};
use tenantry_model::{Label, Workflow};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, sleep_until, timeout};

use super::door::Guest;
use super::{Daemon, Daemons, children};
use crate::Config;
use crate::engine::Call;
use crate::host::cgroupfs;

const MAX_SILENCE: Duration = Duration::from_secs(8);
const PERIOD: Duration = Duration::from_millis(100);
const MAX_BYTES_PER_PERIOD: usize = 512 << 10;
const MESSAGE_OVERHEAD_BYTES: usize = 64;
const MAX_CHILDREN_WAITING: usize = 1024;
const LOOK_FOR_A_MOVE_EVERY: Duration = Duration::from_secs(1);

pub struct Conversation<'a> {
    pub guest: &'a Guest,
    pub daemons: &'a Daemons,
    pub calls: &'a mpsc::Sender<Call>,
    pub config: &'a watch::Receiver<Config>,
}

impl Conversation<'_> {
    pub async fn hold(&self, mut stream: UnixStream, board: OwnedFd) -> anyhow::Result<Infallible> {
        let (sender, orders) = watch::channel(Orders::default());
        let daemon = Daemon {
            name: self.guest.name.clone(),
            cgroup: self.guest.cgroup,
            own: Workflow::other(),
            status: None,
            orders: sender,
            ordered_at: None,
            reports: 0,
        };
        self.daemons.lock().daemons.insert(self.guest.pid, daemon);
        self.daemons.news.notify_one();

        let (reader, writer) = stream.split();
        let (born, children) = mpsc::channel(MAX_CHILDREN_WAITING);
        let mut config = self.config.clone();
        let end = tokio::select! {
            end = self.listen(reader, born) => end,
            end = give_orders(writer, orders, board) => end,
            end = children::adopt_all(self.guest, children, self.calls) => end,
            end = self.notice_a_move() => end,
            Ok(_) = config.wait_for(|config| !config.trusts(self.guest.uid)) => {
                Err(anyhow!("its user is no longer trusted"))
            }
        };
        self.daemons.lock().daemons.remove(&self.guest.pid);
        self.daemons.news.notify_one();
        end
    }

    async fn listen(
        &self,
        reader: ReadHalf<'_>,
        born: mpsc::Sender<Child>,
    ) -> anyhow::Result<Infallible> {
        let (mut reader, mut began, mut bytes) = (BufReader::new(reader), Instant::now(), 0);
        loop {
            let message = read_message(&mut reader).await?;
            if let Some(news) = Up::decode(&*message)?.news {
                self.hear(news, &born)?;
            }
            // A flood is read more slowly, which holds up its sender and nobody else.
            bytes += MESSAGE_OVERHEAD_BYTES + message.len();
            if bytes >= MAX_BYTES_PER_PERIOD {
                sleep_until((began + PERIOD).into()).await;
                (began, bytes) = (Instant::now(), 0);
            }
        }
    }

    fn hear(&self, news: News, born: &mpsc::Sender<Child>) -> anyhow::Result<()> {
        let hall = &mut *self.daemons.lock();
        let daemon = hall.daemons.get_mut(&self.guest.pid).context("it is not in the hall")?;
        match news {
            News::Work(work) => hall.inbox.add_work(daemon, work)?,
            News::Blame(blame) => hall.inbox.add_blame(daemon, blame)?,
            News::Status(status) => {
                ensure!(status.points.len() <= MAX_POINTS, "it has over {MAX_POINTS} points");
                status.points.keys().try_for_each(|point| point.parse::<Label>().map(drop))?;
                if daemon.status.as_ref().is_none_or(|(last, _)| is_turn(last, &status)) {
                    self.daemons.news.notify_one();
                }
                daemon.status = Some((status, Instant::now()));
                daemon.reports = daemon.reports.saturating_add(1);
            }
            // With too many waiting, it stays in the daemon's cgroup.
            News::Child(child) => drop(born.try_send(child)),
        }
        Ok(())
    }

    /// A daemon that has been moved comes back at once, and is then known by its new cgroup.
    async fn notice_a_move(&self) -> anyhow::Result<Infallible> {
        loop {
            sleep(LOOK_FOR_A_MOVE_EVERY).await;
            let path = cgroupfs::cgroup_of(self.guest.pid, None);
            ensure!(
                path.as_ref() == Some(&self.guest.path),
                "it is no longer in {:?}",
                self.guest.path
            );
        }
    }
}

/// Whether a daemon has taken new orders, or has woken, gone idle or begun to be held back.
fn is_turn(last: &Status, next: &Status) -> bool {
    let kind = |(limit, demand): (&u64, &f64)| (*limit, *demand > 0.0, demand.is_finite());
    (last.orders, &last.points) != (next.orders, &next.points)
        || !last.demands.iter().map(kind).eq(next.demands.iter().map(kind))
}

async fn give_orders(
    mut writer: WriteHalf<'_>,
    mut orders: watch::Receiver<Orders>,
    board: OwnedFd,
) -> anyhow::Result<Infallible> {
    let mut board = Some(board);
    loop {
        orders.changed().await?;
        let mut message = Vec::new();
        messages::encode(&*orders.borrow_and_update(), &mut message);
        let sent =
            board.take().map_or(Ok(0), |board| send_with(writer.as_ref(), &message, board))?;
        writer.write_all(&message[sent..]).await?;
    }
}

/// Sends as much as there is room for, which on a new socket is more than nothing.
fn send_with(stream: &UnixStream, message: &[u8], board: OwnedFd) -> rustix::io::Result<usize> {
    let (boards, mut space) =
        ([board.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&boards));
    rustix::net::sendmsg(stream, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL)
}

pub async fn receive<M: Message + Default>(stream: &mut UnixStream) -> anyhow::Result<M> {
    Ok(M::decode(&*read_message(stream).await?)?)
}

async fn read_message(reader: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Vec<u8>> {
    let read = async {
        let mut prefix = [0; 4];
        reader.read_exact(&mut prefix).await.map_err(|_| anyhow!("it hung up"))?;
        let mut message = vec![0; messages::length(prefix, MAX_UP_BYTES)?];
        reader.read_exact(&mut message).await?;
        Ok(message)
    };
    timeout(MAX_SILENCE, read).await.map_err(|_| anyhow!("it was silent for {MAX_SILENCE:?}"))?
}
