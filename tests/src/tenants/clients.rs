//! Connections that repeat a request, each on a thread of its own.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};

use super::{Caller, Connection};
use crate::{Namespace, eventually, read};

#[derive(Default)]
struct Log {
    /// The rounds that each connection has ended.
    rounds: Vec<usize>,
    latencies: Vec<f64>,
    errors: Vec<String>,
}

#[derive(Default)]
struct Shared {
    is_stopping: AtomicBool,
    log: Mutex<Log>,
}

/// One tenant's load. Its connections stay open until it is dropped.
pub struct Clients {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    sockets: Vec<File>,
    tasks: Vec<u32>,
}

impl Clients {
    /// Each caller sends the requests of a `round` one after another, pauses, and begins again.
    pub fn start(network: &Namespace, callers: &[Caller], round: &[&str], pause_ms: u64) -> Self {
        let connections: Vec<_> = callers.iter().map(|caller| caller.connect(network)).collect();
        let sockets = connections.iter().map(Connection::socket).collect();
        let tasks = connections.iter().filter_map(|connection| connection.task).collect();
        let shared = Arc::<Shared>::default();
        shared.log().rounds.resize(callers.len(), 0);
        let spawn = |(number, connection)| {
            let round: Vec<String> = round.iter().map(|&request| request.into()).collect();
            let (shared, pause) = (shared.clone(), Duration::from_millis(pause_ms));
            thread::spawn(move || shared.repeat(number, connection, &round, pause))
        };
        let threads = connections.into_iter().enumerate().map(spawn).collect();
        Self { shared, threads, sockets, tasks }
    }

    /// The rounds that each connection has ended. No connection may have had an error.
    #[track_caller]
    pub fn rounds(&self) -> Vec<usize> {
        self.checked_log(|log| log.rounds.clone())
    }

    /// Those of all connections together.
    #[track_caller]
    pub fn count(&self) -> usize {
        self.rounds().iter().sum()
    }

    /// The times of the rounds that have ended since [`Self::count`] was `count`.
    #[track_caller]
    pub fn latencies_since(&self, count: usize) -> Vec<f64> {
        self.checked_log(|log| log.latencies[count..].to_vec())
    }

    /// The times of the rounds that end in the next seconds.
    #[track_caller]
    pub fn latencies_over(&self, seconds: f64) -> Vec<f64> {
        let count = self.count();
        sleep(Duration::from_secs_f64(seconds));
        self.latencies_since(count)
    }

    /// The CPU time of the server's processes or threads that have these connections.
    pub fn server_seconds(&self) -> f64 {
        self.tasks.iter().map(|&task| task_seconds(task)).sum()
    }

    /// Lets the rounds that have begun end, and asserts that none has failed.
    #[track_caller]
    pub fn stop(&self) {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
        eventually("all have their replies", || self.threads.iter().all(JoinHandle::is_finished));
        self.rounds();
    }

    #[track_caller]
    fn checked_log<T>(&self, look: impl FnOnce(&Log) -> T) -> T {
        let log = self.shared.log();
        let (errors, seen) = (log.errors.clone(), look(&log));
        drop(log);
        assert!(errors.is_empty(), "clients got errors: {errors:?}");
        seen
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| _ = shutdown(socket, Shutdown::Both));
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().expect("no panic")
    }

    fn repeat(&self, number: usize, mut connection: Connection, round: &[String], pause: Duration) {
        while !self.is_stopping.load(Ordering::Relaxed) {
            let began = Instant::now();
            let outcome = round.iter().try_for_each(|it| connection.try_ask(it).map(drop));
            let mut log = self.log();
            if let Err(error) = outcome {
                return log.errors.push(format!("{error:#}"));
            }
            log.rounds[number] += 1;
            log.latencies.push(began.elapsed().as_secs_f64());
            drop(log);
            // At random moments, so as not to fall into step with a throttle.
            sleep(pause.mul_f64(2.0 * fastrand::f64()));
        }
    }
}

/// The CPU time of one thread, by the scheduler's count.
pub fn task_seconds(task: u32) -> f64 {
    let stat = read(format!("/proc/{task}/schedstat"));
    stat.split(' ').flat_map(str::parse::<f64>).next().expect("a run time") / 1e9
}

/// The mean latency, which is infinite if nothing was answered.
pub fn mean(latencies: &[f64]) -> f64 {
    if latencies.is_empty() {
        return f64::INFINITY;
    }
    latencies.iter().sum::<f64>() / latencies.len() as f64
}
