//! Requests of one kind for `etl`, at a rate that can be changed from outside.

use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use tenantry_meter::{ControlPoint, Socket, Within, Workflow, spawn, spawn_blocking};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::Direct;
use crate::work_for;

const IN_FLIGHT: usize = 8;
const TICK: Duration = Duration::from_millis(5);

#[derive(Args)]
pub struct Steady {
    folder: PathBuf,
    /// Each request computes for so many milliseconds
    #[arg(long, default_value_t = 0)]
    compute: u64,
    /// Each request writes a block to this file
    #[arg(long)]
    write: Option<PathBuf>,
    /// Each request sends 16 KiB there
    #[arg(long)]
    send: Option<SocketAddr>,
    /// Have no control point
    #[arg(long)]
    unthrottled: bool,
}

struct Work {
    compute: Duration,
    file: Option<Direct>,
    connection: Option<Mutex<Socket<TcpStream>>>,
    done: AtomicU64,
}

impl Steady {
    pub async fn run(self) -> Result<()> {
        let point = (!self.unthrottled).then(|| ControlPoint::operations("test.request"));
        let connect = |peer| anyhow::Ok(Mutex::new(Socket::new(TcpStream::connect(peer)?)?));
        let work = Arc::new(Work {
            compute: Duration::from_millis(self.compute),
            file: self.write.as_deref().map(Direct::open).transpose()?,
            connection: self.send.map(connect).transpose()?,
            done: 0.into(),
        });
        let (done, permits) = (
            File::options().write(true).open(self.folder.join("done"))?,
            Arc::new(Semaphore::new(IN_FLIGHT)),
        );
        let (mut due, mut last) = (0.0, Instant::now());
        loop {
            let wanted: f64 = std::fs::read_to_string(self.folder.join("wanted"))?.parse()?;
            let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
            due = f64::min(due + wanted * elapsed, IN_FLIGHT as f64 * wanted.min(1.0));
            while due >= 1.0
                && let Ok(permit) = permits.clone().try_acquire_owned()
            {
                due -= 1.0;
                let work = work.clone();
                let request = async move {
                    if let Some(point) = point {
                        point.pass(1).await?;
                    }
                    spawn_blocking(move || work.serve().map(|()| drop(permit))).await?
                };
                spawn(request.within(Workflow::new("etl/job")?));
            }
            done.write_all_at(format!("{:>20}", work.done.load(Relaxed)).as_bytes(), 0)?;
            sleep(TICK).await;
        }
    }
}

impl Work {
    fn serve(&self) -> Result<()> {
        let number = self.done.fetch_add(1, Relaxed);
        work_for(self.compute);
        self.file.iter().try_for_each(|file| file.write(number % 128))?;
        let mut connection = self.connection.iter().flat_map(Mutex::lock);
        Ok(connection.try_for_each(|mut socket| socket.write_all(&[0; 16 << 10]))?)
    }
}
