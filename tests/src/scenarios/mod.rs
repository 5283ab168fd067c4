//! An unmodified server among hogs on the real kernel, and a client outside the contention that
//! times it. A scenario is written out by a test, or drawn from a seed.
//!
//! The server and the CPU hogs share the first CPU. All else runs on the second.

mod compare;
mod hogs;
mod layout;
mod measurement;
mod server;
mod testbed;

use std::fmt;

use fastrand::Rng;

pub use self::compare::Comparison;
pub use self::hogs::{Hogs, Work};
pub use self::layout::Layout;
pub use self::measurement::{GRACE, Measurement, quantile};
pub use self::server::{Server, nginx_proxy, nginx_temp_paths};
pub use self::testbed::Testbed;

const MAX_HOGS: f64 = 32.0;

/// What runs, and where.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// It is the protected workflow.
    pub server: Server,
    /// No two groups use the same resource.
    pub hogs: Vec<Hogs>,
    /// The cgroups that they all are in.
    pub layout: Layout,
    /// Whether the slow disk has a write cache, whose flushes wait in its queue.
    pub flushes: bool,
    /// The target, over the server's p99 when it is alone. Below 1 it cannot be met.
    pub slack: f64,
    /// For the timing of the bursts.
    pub seed: u64,
}

impl Scenario {
    /// One with steady hogs, each in a workflow beside the server's.
    pub fn of(server: Server, hogs: &[(Work, u32)]) -> Self {
        let hogs = hogs.iter().map(|&(work, count)| Hogs { work, count, is_bursty: false });
        Self {
            server,
            hogs: hogs.collect(),
            layout: Layout::Flat,
            flushes: false,
            slack: 3.0,
            seed: 0,
        }
    }

    /// The same seed always gives the same one.
    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (reads, is_unix) = (random.bool(), random.bool());
        let server = pick(
            random,
            &[
                Server::Redis,
                Server::Postgresql,
                Server::Nginx { is_unix, reads },
                Server::Threaded { reads },
            ],
        );
        let cpu = Work::Cpu { threads: pick(random, &[1, 2, 8]) };
        let disk = Work::Disk {
            writes: random.bool(),
            kib: pick(random, &[16, 64, 256]),
            depth: pick(random, &[1, 4, 16]),
        };
        let network = Work::Network { connections: pick(random, &[1, 2, 4]) };
        // The first group is in the server's way. A second one need not be.
        let mut works = vec![pick(random, &[cpu, cpu, network])];
        if server.uses_disk() && random.f64() < 0.6 {
            works = vec![disk];
        }
        let second = pick(random, &[cpu, disk, network]);
        works.extend((random.f64() < 0.5 && second != works[0]).then_some(second));

        let most = MAX_HOGS / works.len() as f64;
        let group = |work| Hogs {
            work,
            count: (most + 1.0).powf(random.f64()) as u32,
            is_bursty: random.f64() < 0.35,
        };
        Self {
            server,
            hogs: works.into_iter().map(group).collect(),
            layout: pick(random, &Layout::ALL),
            flushes: random.bool(),
            slack: pick(random, &[0.5, 2.0, 2.0, 3.0, 3.0, 5.0, 5.0]),
            seed,
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { server, hogs, layout, flushes, slack, .. } = self;
        let hogs: Vec<_> = hogs.iter().map(ToString::to_string).collect();
        let flushes = if *flushes && server.uses_disk() { ", flushes" } else { "" };
        write!(f, "{server:?} beside {}; {layout:?}{flushes}, slack {slack}", hogs.join(" and "))
    }
}
