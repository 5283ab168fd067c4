//! Workloads for which there is no standard tool.

mod client;
mod compute;
mod disk;
mod disk_model;
mod metered;
mod reply;
mod transfer;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use rustix::time::{ClockId, clock_gettime};

#[derive(Parser)]
enum Workload {
    /// Be runnable for a while, asking for no more than so many cores
    Spin {
        seconds: f64,
        #[arg(default_value_t = 1.0)]
        cores: f64,
    },
    /// Make cgroups below this one, work in each, and print its `cpu.stat` before removing it
    Churn { parent: PathBuf, first: u32, count: u32, milliseconds: f64 },
    /// Make brief connections to itself, on port 7000
    Connect { count: u32, bytes: usize },
    /// Allocate so many MiB, print the seconds that it took, and keep them
    Allocate { mib: usize },
    /// Park threads on a condition variable
    Park { threads: u32, seconds: f64 },
    /// Ten times a second, wake up and send a packet to itself
    Tick { seconds: u32 },
    /// Pass a byte between two threads, which makes for context switches and little else
    PingPong { seconds: f64 },
    /// Send back all that comes to port 7000
    Echo {
        #[arg(long)]
        discard: bool,
    },
    /// In so many threads, compute for so many milliseconds and then read a block, over and over
    Mix { threads: u32, milliseconds: f64, file: Option<PathBuf> },
    /// Send requests to a server, and time its replies
    Client(client::Client),
    /// Serve HTTP, with so much CPU time for each request
    Compute(compute::Compute),
    /// Reply to `GET /MILLISECONDS/BYTES` on this port
    Reply { port: u16 },
    /// Answer gRPC's health checks on this port
    ServeGrpc { port: u16 },
    /// Make gRPC's health checks at this port
    CallGrpc { port: u16 },
    /// Move bulk data, and time small requests and lookups beside it
    Transfer(transfer::Transfer),
    /// Send zeros to all that connect to the listener on standard input
    SendZeros,
    /// Mount a file system whose one file is a slow disk
    SlowDisk {
        #[command(flatten)]
        model: disk_model::Slow,
        mount: PathBuf,
    },
    /// Mount a file system whose one file is a disk that can lose its power
    VolatileDisk { mount: PathBuf },
    /// Time a read of the thread's CPU clock
    ThreadClock,
    /// Be a daemon that uses the meter library
    Metered(metered::Metered),
}

fn main() -> Result<()> {
    match Workload::parse() {
        Workload::Spin { seconds, cores } => spin(Duration::from_secs_f64(seconds), cores),
        Workload::Churn { parent, first, count, milliseconds } => {
            let work = Duration::from_secs_f64(milliseconds / 1e3);
            churn(&parent, first..first + count, work)?;
        }
        Workload::Connect { count, bytes } => connect(count, bytes)?,
        Workload::Allocate { mib } => allocate(mib),
        Workload::Park { threads, seconds } => park(threads, Duration::from_secs_f64(seconds)),
        Workload::Tick { seconds } => tick(seconds)?,
        Workload::PingPong { seconds } => ping_pong(Duration::from_secs_f64(seconds))?,
        Workload::Echo { discard } => echo(discard)?,
        Workload::Mix { threads, milliseconds, file } => {
            mix(threads, Duration::from_secs_f64(milliseconds / 1e3), file.as_deref())?;
        }
        Workload::Client(client) => client.run()?,
        Workload::Compute(server) => server.run()?,
        Workload::Reply { port } => reply::serve(port)?,
        Workload::ServeGrpc { port } => reply::serve_grpc(port)?,
        Workload::CallGrpc { port } => reply::call_grpc(port)?,
        Workload::Transfer(transfer) => transfer.run()?,
        Workload::SendZeros => transfer::send_zeros()?,
        Workload::SlowDisk { model, mount } => disk::serve(&mount, model)?,
        Workload::VolatileDisk { mount } => disk::serve(&mount, disk_model::Volatile::default())?,
        Workload::ThreadClock => {
            let read = || _ = std::hint::black_box(clock_gettime(ClockId::ThreadCPUTime));
            println!("{}", serde_json::json!({"nanoseconds": nanoseconds_for(read)}));
        }
        Workload::Metered(daemon) => daemon.run()?,
    }
    Ok(())
}

/// What one call of `work` takes, in the median of many rounds.
fn nanoseconds_for(mut work: impl FnMut()) -> f64 {
    const CALLS: u32 = 100_000;
    let mut rounds = [(); 31].map(|()| {
        let began = Instant::now();
        (0..CALLS).for_each(|_| work());
        began.elapsed()
    });
    rounds.sort_unstable();
    rounds[rounds.len() / 2].as_nanos() as f64 / f64::from(CALLS)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn work_for(amount: Duration) {
    let done_at = cpu_time() + amount;
    while cpu_time() < done_at {
        // A loop with no calls in it, even unoptimised, since calls are slow to emulate.
        let (mut state, mut rounds) = (std::hint::black_box(1_u64), 0);
        while rounds < 500 {
            state ^= state << 7;
            state ^= state >> 9;
            rounds += 1;
        }
        std::hint::black_box(state);
    }
}

fn spin(period: Duration, cores: f64) {
    const STEP: Duration = Duration::from_millis(10);
    let began = Instant::now();
    let mut next = began;
    while began.elapsed() < period {
        work_for(STEP.mul_f64(cores));
        // What it was denied is made up for, but not for ever.
        next = (next + STEP).max(Instant::now() - 20 * STEP);
        sleep(next.saturating_duration_since(Instant::now()));
    }
}

fn mix(threads: u32, work: Duration, file: Option<&Path>) -> Result<()> {
    let (file, began) = (file.map(metered::Direct::open).transpose()?, Instant::now());
    let repeat = || {
        while began.elapsed() < Duration::from_secs(900) {
            work_for(work);
            file.iter().try_for_each(|file| file.read(2 * fastrand::u64(..128))).expect("a read");
        }
    };
    thread::scope(|all| (0..threads).for_each(|_| _ = all.spawn(repeat)));
    Ok(())
}

fn churn(parent: &Path, numbers: std::ops::Range<u32>, work: Duration) -> Result<()> {
    let mut previous: Option<(u32, PathBuf)> = None;
    for next in
        numbers.map(|number| Some((number, parent.join(format!("job-{number}"))))).chain([None])
    {
        if let Some((_, dir)) = &next {
            fs::create_dir(dir)?;
        }
        fs::write(next.as_ref().map_or(parent, |(_, dir)| dir).join("cgroup.procs"), "0")?;
        if let Some((number, dir)) = std::mem::replace(&mut previous, next) {
            let stat = fs::read_to_string(dir.join("cpu.stat"))?;
            println!("job-{number} {}", stat.lines().next().unwrap_or_default());
            fs::remove_dir(dir)?;
        }
        work_for(work);
    }
    Ok(())
}

fn connect(count: u32, bytes: usize) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:7000")?;
    let mut message = vec![0; bytes];
    for _ in 0..count {
        let mut client = TcpStream::connect("127.0.0.1:7000")?;
        client.write_all(&message)?;
        listener.accept()?.0.read_exact(&mut message)?;
    }
    Ok(())
}

fn allocate(mib: usize) {
    let (began, mut memory) = (Instant::now(), vec![0_u8; mib << 20]);
    memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    std::hint::black_box(&mut memory);
    println!("{}", began.elapsed().as_secs_f64());
    sleep(Duration::from_secs(900));
}

fn park(threads: u32, period: Duration) {
    static NEVER: Condvar = Condvar::new();
    static LOCK: Mutex<()> = Mutex::new(());
    for _ in 0..threads {
        thread::spawn(|| drop(LOCK.lock().map(|held| NEVER.wait_while(held, |()| true))));
    }
    sleep(period);
}

fn tick(seconds: u32) -> Result<()> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(socket.local_addr()?)?;
    for _ in 0..10 * seconds {
        socket.send(b"tick")?;
        socket.recv(&mut [0; 4])?;
        sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn ping_pong(period: Duration) -> Result<()> {
    let ((mut pings, mut ping), (mut pongs, mut pong)) = (std::io::pipe()?, std::io::pipe()?);
    thread::spawn(
        move || while pings.read_exact(&mut [0]).and_then(|()| pong.write_all(&[0])).is_ok() {},
    );
    let began = Instant::now();
    while began.elapsed() < period {
        ping.write_all(&[0])?;
        pongs.read_exact(&mut [0])?;
    }
    Ok(())
}

fn echo(discard: bool) -> Result<()> {
    for stream in TcpListener::bind("0.0.0.0:7000")?.incoming() {
        let mut stream = stream?;
        stream.set_nodelay(true)?;
        thread::spawn(move || {
            let mut piece = vec![0; 1 << 16];
            while let length @ 1.. = stream.read(&mut piece)? {
                stream.write_all(&piece[..if discard { 0 } else { length }])?;
            }
            anyhow::Ok(())
        });
    }
    Ok(())
}
