//! The threads that make requests, in a closed loop or an open one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenantry_model::Rate;

use super::requests::Requester;
use super::stats::Period;

const ERROR_BACKOFF: Duration = Duration::from_millis(100);
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
/// Between two pushes. The rest are not pushed.
const MAX_LATENCIES: usize = 10_000;

pub struct Clients {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    began: Instant,
    /// Of an open loop.
    per_second: Option<f64>,
    /// The requests that a client has taken on, and those that have ended.
    taken: AtomicU64,
    ended: AtomicU64,
    is_over: AtomicBool,
    stats: Mutex<Stats>,
}

struct Stats {
    since: Instant,
    period: Period,
    latencies: Vec<f64>,
}

impl Clients {
    pub fn start(requesters: Vec<Requester>, rate: Option<Rate>) -> std::io::Result<Self> {
        let began = Instant::now();
        let shared = Arc::new(Shared {
            began,
            per_second: rate.map(Rate::per_second),
            taken: 0.into(),
            ended: 0.into(),
            is_over: false.into(),
            stats: Stats { since: began, period: Period::default(), latencies: Vec::new() }.into(),
        });
        let spawn = |requester| {
            let shared = shared.clone();
            thread::Builder::new().name("client".into()).spawn(move || shared.work(requester))
        };
        Ok(Self { threads: requesters.into_iter().map(spawn).collect::<Result<_, _>>()?, shared })
    }

    /// All that has happened since the last call.
    pub fn take_period(&self) -> Period {
        let (mut stats, now) = (self.shared.stats.lock(), Instant::now());
        let length = now - std::mem::replace(&mut stats.since, now);
        Period { length, ..std::mem::take(&mut stats.period) }
    }

    /// Likewise, each request's seconds.
    pub fn take_latencies(&self) -> Vec<f64> {
        std::mem::take(&mut self.shared.stats.lock().latencies)
    }

    /// In an open loop, the requests that are due and have not ended.
    pub fn backlog(&self) -> Option<u64> {
        let due = self.shared.began.elapsed().as_secs_f64() * self.shared.per_second?;
        Some((due as u64).saturating_sub(self.shared.ended.load(Relaxed)))
    }

    /// A request that is held up for long is left to end with the process.
    pub async fn stop(self) {
        self.shared.is_over.store(true, Relaxed);
        self.threads.iter().for_each(|client| client.thread().unpark());
        let began = Instant::now();
        while !self.threads.iter().all(JoinHandle::is_finished) && began.elapsed() < FINISH_TIMEOUT
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Shared {
    fn work(&self, mut requester: Requester) {
        while let Some(due) = self.wait_until_due() {
            let outcome = requester.request(|bytes| self.stats.lock().period.bytes += bytes as u64);
            let seconds = due.elapsed().as_secs_f64();
            self.ended.fetch_add(1, Relaxed);
            match outcome.and_then(|()| requester.clean_up()) {
                Ok(()) => {
                    let mut stats = self.stats.lock();
                    stats.period.latencies.record(seconds);
                    if stats.latencies.len() < MAX_LATENCIES {
                        stats.latencies.push(seconds);
                    }
                }
                Err(why) => {
                    self.stats.lock().period.fail(why);
                    thread::park_timeout(ERROR_BACKOFF);
                }
            }
        }
    }

    /// When the next request was due. In an open loop that may be long ago, and timing it from then
    /// keeps a slow store from hiding the requests that it has held up.
    fn wait_until_due(&self) -> Option<Instant> {
        let number = self.taken.fetch_add(1, Relaxed);
        let due = match self.per_second {
            Some(rate) => self.began + Duration::try_from_secs_f64(number as f64 / rate).ok()?,
            None => Instant::now(),
        };
        while !self.is_over.load(Relaxed) {
            match due.saturating_duration_since(Instant::now()) {
                Duration::ZERO => return Some(due),
                left => thread::park_timeout(left),
            }
        }
        None
    }
}
