//! The demo's workloads. Both keep to the same CPU, and end when their input closes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use clap::Subcommand;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::output::print;

const WORK_PER_REQUEST: Duration = Duration::from_millis(1);
const PAGE_BYTES: usize = 4096;
const BATCH_THREADS: usize = 8;

static ANSWERED: AtomicU64 = AtomicU64::new(0);

#[derive(Subcommand)]
pub enum Load {
    /// A server and its one client. Each line of input is answered with the rate of requests.
    Web,
    /// Threads that compute, and now and then save their work.
    Batch,
}

impl Load {
    pub fn run(self) -> anyhow::Result<()> {
        keep_to_one_cpu()?;
        match self {
            Self::Web => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                let client = TcpStream::connect(listener.local_addr()?)?;
                thread::spawn(move || serve(listener.accept()?.0));
                thread::spawn(move || browse(client));
            }
            Self::Batch => {
                for _ in 0..BATCH_THREADS {
                    let file = tempfile::tempfile_in(".")?;
                    thread::spawn(move || crunch(&file));
                }
            }
        }
        let mut asked_at = Instant::now();
        for _ in io::stdin().lines() {
            let seconds = std::mem::replace(&mut asked_at, Instant::now()).elapsed().as_secs_f64();
            print(ANSWERED.swap(0, Relaxed) as f64 / seconds)?;
        }
        Ok(())
    }
}

fn keep_to_one_cpu() -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut last = CpuSet::new();
    last.set((0..CpuSet::MAX_CPU).rfind(|cpu| allowed.is_set(*cpu)).unwrap_or(0));
    Ok(sched_setaffinity(None, &last)?)
}

fn compute(how_long: Duration) {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let end = spent() + how_long;
    while spent() < end {}
}

fn serve(mut connection: TcpStream) -> io::Result<()> {
    loop {
        connection.read_exact(&mut [0])?;
        compute(WORK_PER_REQUEST);
        connection.write_all(&[0; PAGE_BYTES])?;
    }
}

fn browse(mut connection: TcpStream) -> io::Result<()> {
    loop {
        connection.write_all(&[0])?;
        connection.read_exact(&mut [0; PAGE_BYTES])?;
        ANSWERED.fetch_add(1, Relaxed);
    }
}

fn crunch(file: &File) -> io::Result<()> {
    loop {
        compute(Duration::from_millis(50));
        file.write_all_at(&[1; 16 * PAGE_BYTES], 0)?;
        file.sync_data()?;
    }
}
