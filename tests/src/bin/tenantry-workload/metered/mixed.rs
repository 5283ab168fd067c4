//! Four workflows in one tokio process, each with its own account of what it has used.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tenantry_meter::{Socket, Within, Workflow, bind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::{JoinSet, spawn_blocking, yield_now};
use tokio::time::sleep;

use super::{BLOCK, Direct};
use crate::{cpu_time, work_for};

type Connection = Mutex<Socket<TcpStream>>;

struct Server {
    direct: Direct,
    cached: File,
    shared: Connection,
    own: Connection,
}

#[derive(Default)]
struct Truth {
    /// By the thread's clock, inside the workflow's scopes and around them.
    cpu_ns: [AtomicU64; 2],
    disk_read: AtomicU64,
    disk_write: AtomicU64,
    echoed: AtomicU64,
}

const INSIDE: usize = 0;
const AROUND: usize = 1;

impl Truth {
    fn timed_polls<F: Future>(
        self: Arc<Self>,
        side: usize,
        work: F,
    ) -> impl Future<Output = F::Output> {
        let mut work = Box::pin(work);
        std::future::poll_fn(move |context| self.timed(side, || work.as_mut().poll(context)))
    }

    fn timed<T>(&self, side: usize, work: impl FnOnce() -> T) -> T {
        // The clock cannot see the start of its first reading or the end of its last. Together
        // they are one reading, which can take a microsecond, so that is timed too.
        let [began, reread] = [cpu_time(), cpu_time()];
        let outcome = work();
        let used = (cpu_time() - began) + (reread - began);
        self.cpu_ns[side].fetch_add(used.as_nanos() as u64, Relaxed);
        outcome
    }
}

pub async fn run(period: Duration, file: &Path, peers: [SocketAddr; 2]) -> Result<()> {
    let connect = async |peer| {
        let stream = TcpStream::connect(peer).await?;
        stream.set_nodelay(true)?;
        anyhow::Ok(Mutex::new(Socket::new(stream)?))
    };
    let server = Arc::new(Server {
        direct: Direct::open(file)?,
        cached: File::options().write(true).open(file)?,
        shared: connect(peers[0]).await?,
        own: connect(peers[1]).await?,
    });
    let (end, mut tasks) = (Instant::now() + period, JoinSet::new());
    let truths = ["tiny", "heavy", "disk", "bulk"].map(|name| (name, Arc::<Truth>::default()));
    for (name, truth) in truths.clone() {
        let (server, timer) = (server.clone(), truth.clone());
        let requests = async move {
            for number in (0..).take_while(|_| Instant::now() < end) {
                server.request(name, number, &truth).await?;
            }
            anyhow::Ok(())
        };
        let scoped = timer.clone().timed_polls(INSIDE, requests).within(Workflow::new(name)?);
        tasks.spawn(timer.timed_polls(AROUND, scoped));
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    server.cached.sync_all()?;

    for (name, truth) in truths {
        let [read, written, echoed] =
            [&truth.disk_read, &truth.disk_write, &truth.echoed].map(|count| count.load(Relaxed));
        let [cpu, around] = truth.cpu_ns.each_ref().map(|ns| ns.load(Relaxed) as f64 / 1e9);
        println!(
            "{}",
            json!({"name": name, "cpu_seconds": cpu, "meter_seconds": around - cpu, "disk_read_bytes": read, "disk_write_bytes": written, "echoed": echoed})
        );
    }
    Ok(())
}

impl Server {
    async fn request(self: &Arc<Self>, name: &str, number: u64, truth: &Arc<Truth>) -> Result<()> {
        match name {
            // Many polls of some 50 µs, and small messages on a connection of its own.
            "tiny" => {
                for _ in 0..20 {
                    work_for(Duration::from_micros(50));
                    yield_now().await;
                }
                echo(&self.own, 1400, truth).await?;
            }
            // One poll that outlasts a time slice, and a buffered write of pages that are clean.
            "heavy" => {
                work_for(Duration::from_millis(15));
                if number < 128 {
                    self.cached.write_all_at(&[2; BLOCK], (128 + number) * BLOCK as u64)?;
                    truth.disk_write.fetch_add(BLOCK as u64, Relaxed);
                }
                sleep(Duration::from_millis(15)).await;
            }
            // Blocks in the kernel, on a pool thread.
            "disk" => {
                let (server, inside, around) = (self.clone(), truth.clone(), truth.clone());
                let io = move || {
                    [0, 1, 2]
                        .into_iter()
                        .try_for_each(|at| server.direct.read((number + at) % 128))
                        .and(server.direct.write(number % 128))
                };
                let io = bind(move || inside.timed(INSIDE, io));
                spawn_blocking(move || around.timed(AROUND, io)).await??;
                truth.disk_read.fetch_add(3 * BLOCK as u64, Relaxed);
                truth.disk_write.fetch_add(BLOCK as u64, Relaxed);
                echo(&self.shared, 8 << 10, truth).await?;
                sleep(Duration::from_millis(2)).await;
            }
            _ => {
                echo(&self.shared, 1 << 20, truth).await?;
                sleep(Duration::from_millis(5)).await;
            }
        }
        Ok(())
    }
}

async fn echo(connection: &Connection, bytes: usize, truth: &Truth) -> Result<()> {
    let (mut connection, mut piece) = (connection.lock().await, vec![0; bytes.min(BLOCK)]);
    for _ in 0..bytes / piece.len() {
        connection.write_all(&piece).await?;
        connection.read_exact(&mut piece).await?;
    }
    truth.echoed.fetch_add(bytes as u64, Relaxed);
    Ok(())
}
