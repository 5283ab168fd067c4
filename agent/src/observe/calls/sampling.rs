//! Chooses the ends of connections to other hosts that go into a report.
//!
//! A small sample shows who calls whom. A server that is split by client needs the caller of each
//! connection, so its ends are reported in full. A client cannot know that it calls such a server,
//! and reports in full once the controller has seen that from the sample, and asks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tenantry_api::v1::RemoteEnds;
use tenantry_model::Workflow;

use super::EndId;

/// A connection is reported this often at most. The controller remembers it for longer.
const REPORT_EVERY: Duration = Duration::from_secs(20);
/// A connection is lasting once it has been seen this far apart. A short one can be in two readings
/// in a row.
const LASTING_AFTER: Duration = Duration::from_millis(1500);
const MAX_TRACKED: usize = 28_000;
/// With that many, new ones that are not in the reading make room, and lasting ones idle for so long.
const IDLE_WHEN_FULL: Duration = Duration::from_secs(3);

/// In one report's sample, for each workflow and role: of the connections that are new, and of the
/// lasting ones.
const MAX_NEW: usize = 8;
const MAX_LASTING: usize = 32;
const MAX_IN_SAMPLE: usize = 1024;
/// In one report, for all that is reported in full together.
const MAX_NEW_IN_FULL: usize = 256;
const MAX_LASTING_IN_FULL: usize = 2048;

struct Tracked {
    first_seen: Instant,
    last_seen: Instant,
    reported_at: Option<Instant>,
    /// As in that report.
    wants_callers: bool,
}

impl Tracked {
    fn is_lasting(&self) -> bool {
        self.last_seen >= self.first_seen + LASTING_AFTER
    }
}

/// An end that is due for a report.
struct Due<'a> {
    id: EndId,
    workflow: &'a Workflow,
    wants_callers: bool,
    first_seen: Instant,
    reported_at: Option<Instant>,
}

#[derive(Default)]
pub struct Sampler {
    /// The workflows whose client ends the controller wants in full.
    pub wanted_clients: BTreeSet<String>,
    tracked: HashMap<EndId, Tracked>,
}

impl Sampler {
    /// Takes the ends in one reading that have no peer on this host.
    pub fn choose(
        &mut self,
        ends: &[(EndId, &Workflow)],
        is_split: impl Fn(&Workflow) -> bool,
        now: Instant,
    ) -> Vec<RemoteEnds> {
        self.track(ends, now);
        let mut splits = HashMap::default();
        let (mut new, mut lasting) = (Vec::new(), Vec::new());
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &(id @ (_, is_server), workflow) in ends {
            let Some(end) = self.tracked.get(&id) else { continue };
            let wants_callers =
                is_server && *splits.entry(workflow).or_insert_with(|| is_split(workflow));
            let Tracked { first_seen, reported_at, .. } = *end;
            let is_recent = reported_at.is_some_and(|at| now < at + REPORT_EVERY);
            if is_recent && end.wants_callers == wants_callers {
                continue;
            }
            let is_in_full = if is_server {
                wants_callers
            } else {
                self.wanted_clients.contains(workflow.as_str())
            };
            let group = match (is_in_full, end.is_lasting()) {
                (true, true) => &mut lasting,
                (true, false) => &mut new,
                (false, is_lasting) => {
                    groups.entry((!is_lasting, workflow, is_server)).or_default()
                }
            };
            group.push(Due { id, workflow, wants_callers, first_seen, reported_at });
        }

        let mut chosen = Vec::new();
        for ((is_new, _, is_server), mut group) in groups {
            // Both hosts take the lowest numbers, and so mostly the same connections.
            chosen.extend(take_least(
                &mut group,
                if is_new { MAX_NEW } else { MAX_LASTING },
                |it| it.id,
            ));
            // The few connections to a split server may all be among the rest, so those take turns.
            if !is_new && !is_server {
                chosen.extend(take_least(&mut group, MAX_LASTING, |it| (it.reported_at, it.id)));
            }
        }
        chosen.truncate(MAX_IN_SAMPLE);
        chosen.extend(take_least(&mut lasting, MAX_LASTING_IN_FULL, |it| (it.first_seen, it.id)));
        chosen.extend(take_least(&mut new, MAX_NEW_IN_FULL, |it| it.id));
        self.report(chosen, now)
    }

    fn track(&mut self, ends: &[(EndId, &Workflow)], now: Instant) {
        let mut unknown = Vec::new();
        for (id, _) in ends {
            match self.tracked.get_mut(id) {
                Some(end) => end.last_seen = now,
                None => unknown.push(*id),
            }
        }
        self.tracked.retain(|_, end| now < end.last_seen + REPORT_EVERY);
        if self.tracked.len() + unknown.len() > MAX_TRACKED {
            self.tracked.retain(|_, end| {
                end.last_seen == now || end.is_lasting() && now < end.last_seen + IDLE_WHEN_FULL
            });
        }
        let first =
            || Tracked { first_seen: now, last_seen: now, reported_at: None, wants_callers: false };
        let room = MAX_TRACKED - self.tracked.len();
        self.tracked.extend(unknown.into_iter().take(room).map(|id| (id, first())));
    }

    fn report(&mut self, chosen: Vec<Due>, now: Instant) -> Vec<RemoteEnds> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Due { id: id @ (connection, is_server), workflow, wants_callers, .. } in chosen {
            if let Some(end) = self.tracked.get_mut(&id) {
                (end.reported_at, end.wants_callers) = (Some(now), wants_callers);
            }
            groups.entry((workflow, is_server, wants_callers)).or_default().push(connection);
        }
        let ends = groups.into_iter().map(|((workflow, is_server, wants_callers), connections)| {
            RemoteEnds { workflow: workflow.to_string(), is_server, connections, wants_callers }
        });
        ends.collect()
    }
}

fn take_least<T, K: Ord>(from: &mut Vec<T>, most: usize, key: impl Fn(&T) -> K) -> Vec<T> {
    if from.len() > most {
        from.select_nth_unstable_by_key(most, key);
    }
    from.drain(..most.min(from.len())).collect()
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Above the numbers of all short connections, which is the worst case for it.
    const POOL: u64 = 1 << 40;

    /// One side of a pool and a flood, with a reading each second.
    struct Host {
        sampler: Sampler,
        now: Instant,
        second: u64,
        is_server: bool,
        is_split: bool,
        pool: u64,
        /// So many short connections begin each second, and each is in two readings.
        flood: u64,
    }

    impl Host {
        fn new(is_server: bool, pool: u64, flood: u64) -> Self {
            let (sampler, now) = (Sampler::default(), Instant::now());
            Self { sampler, now, second: 0, is_server, is_split: false, pool, flood }
        }

        fn report(&mut self) -> Vec<RemoteEnds> {
            (self.second, self.now) = (self.second + 1, self.now + Duration::from_secs(1));
            let workflow = "app".parse().unwrap();
            let flood = self.second * self.flood..(self.second + 2) * self.flood;
            let mut ends: Vec<_> = (flood.chain(POOL..POOL + self.pool))
                .map(|connection| ((connection, self.is_server), &workflow))
                .collect();
            fastrand::Rng::with_seed(self.second).shuffle(&mut ends);
            self.sampler.choose(&ends, |_| self.is_split, self.now)
        }

        /// How many connections of the pool it reports in that time, and its largest report.
        fn run(&mut self, seconds: Range<u64>) -> (usize, usize) {
            let (mut reported, mut largest) = (BTreeSet::new(), 0);
            for _ in seconds {
                let all = Vec::from_iter(self.report().into_iter().flat_map(|it| it.connections));
                largest = largest.max(all.len());
                reported.extend(all);
                assert!(self.sampler.tracked.len() <= MAX_TRACKED);
            }
            (reported.range(POOL..).count(), largest)
        }
    }

    #[test]
    fn a_flood_of_short_connections_keeps_no_lasting_one_out_of_the_sample() {
        assert_eq!(Host::new(true, 100, 1000).run(0..6), (100, MAX_NEW + MAX_LASTING));
    }

    #[test]
    fn a_split_server_reports_its_pool_in_full_beside_a_flood_that_fills_the_table() {
        let mut server = Host { is_split: true, ..Host::new(true, 0, 8000) };
        server.run(0..5);
        server.pool = 2000;
        let (reported, largest) = server.run(5..12);
        assert_eq!(reported, 2000);
        assert!(largest <= MAX_NEW_IN_FULL + MAX_LASTING_IN_FULL);
    }

    #[test]
    fn a_client_reports_in_full_only_when_it_is_asked() {
        let mut client = Host { is_split: true, ..Host::new(false, 2000, 1000) };
        assert_eq!(client.run(0..4), (4 * MAX_LASTING, MAX_NEW + 2 * MAX_LASTING));
        client.sampler.wanted_clients.insert("app".into());
        assert_eq!(client.run(4..5).0, 2000 - 4 * MAX_LASTING);
        assert!(client.report().iter().all(|ends| !ends.wants_callers));
    }

    #[test]
    fn a_clients_sample_reaches_every_lasting_connection_in_time() {
        assert_eq!(Host::new(false, 2000, 0).run(0..60).0, 2000);
    }

    #[test]
    fn ends_are_reported_again_when_the_server_is_split_and_then_only_to_renew_them() {
        let mut server = Host::new(true, 20, 0);
        assert_eq!(server.run(0..5).0, 20);
        server.is_split = true;
        let report = server.report();
        assert!(report[0].wants_callers && report[0].connections.len() == 20);
        assert_eq!((server.run(6..25).0, server.run(25..26).0), (0, 20));
    }

    #[test]
    fn a_connection_is_lasting_even_if_it_misses_readings() {
        let mut server = Host { is_split: true, ..Host::new(true, 2000, 1000) };
        assert_eq!(server.run(0..1).0, 0);
        server.pool = 0;
        server.run(1..6);
        server.pool = 2000;
        assert_eq!(server.run(6..7).0, 2000);
    }
}
