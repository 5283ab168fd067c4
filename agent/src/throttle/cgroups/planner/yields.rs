//! Lifts a limit for a moment when work that it is not meant for waits behind it.
//!
//! The block throttle holds a request after its pages are locked. So a neighbour that reads the same
//! page waits too, as does a journal commit, and with it every fsync on that file system. And a task
//! that has been killed cannot end before its request has, or without CPU time.
//!
//! The kernel does not say which throttle holds a request. But a page that is waited for while its
//! device has nothing older in flight is behind one, so the suspects are lifted in turn until the
//! wait ends.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tenantry_model::{Resource, Workflow};
use tenantry_probes::DeviceNumber;

/// A wait on something else than a page, such as an inode's lock, counts after this long, if the
/// disks were idle for most of it.
const LOCK_WAIT: Duration = Duration::from_secs(1);
/// A killed task under a CPU limit has this long to end by itself.
const CPU_GRACE: Duration = Duration::from_millis(400);
/// A suspect is cleared if the same wait lasts for this many scans with nothing in flight...
const IDLE_SCANS: u32 = 3;
/// ...or for this long.
const MAX_TRIAL: Duration = Duration::from_secs(2);
/// A long sleep often has nothing to do with any limit, so its trial is short.
const MAX_LOCK_TRIAL: Duration = Duration::from_millis(300);
/// A workflow must not be able to keep its limit lifted, as by killing its own tasks. So the time
/// lifted for anything but a neighbour's wait on a page is repaid this many times over, and only
/// `MAX_DEBT` of it can be owed.
const REPAYMENT_FACTOR: u32 = 100;
const MAX_DEBT: Duration = Duration::from_secs(3);
/// Each new stall costs its victim a few scans. So if they come this soon after one another, the
/// limit stays lifted for longer and longer.
const RECURRENCE: Duration = Duration::from_secs(3);
const FIRST_HOLD_OFF: Duration = Duration::from_millis(250);
const MAX_HOLD_OFF: Duration = Duration::from_secs(8);
/// For how long a limit's status tells of a yield.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

/// The limits on one resource that cover a workflow: its own and its ancestors'. Only those on
/// CPU and disks yield.
pub type BlockingLimit = (Workflow, Resource);

/// A task that is in uninterruptible sleep, or has been killed.
#[derive(Clone, Debug)]
pub struct Waiter {
    pub thread: u32,
    /// Stays the same during one wait.
    pub switches: u64,
    /// Whom to name as the reason.
    pub name: String,
    pub wait: Wait,
    /// Whether the wait ended during the scan.
    pub is_over: bool,
    /// What may be holding it up, the likeliest first.
    pub suspects: Vec<BlockingLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// For a page of this device, or of one that is not known.
    Page(Option<DeviceNumber>),
    Lock,
    Killed,
}

/// When the oldest request in flight on each device was queued.
pub type InFlight = HashMap<DeviceNumber, Instant>;

/// One task, through consecutive scans.
struct Seen {
    switches: u64,
    /// When its present wait was first seen.
    since: Instant,
    scans: u32,
    /// Consecutive scans in which no request in flight could explain its wait.
    unexplained: u32,
    /// Scans of its present wait in which all disks were idle.
    idle: u32,
    cleared: Vec<BlockingLimit>,
}

struct TrialLift {
    /// As it was when the trial began.
    waiter: Waiter,
    since: Instant,
    idle_scans: u32,
}

/// A yield that helped.
#[derive(Clone, Debug, PartialEq)]
pub struct Yield {
    /// Whom it helped last.
    pub waiter: String,
    pub ended_at: Instant,
    /// For how long after that the limit stays lifted.
    pub hold_off: Duration,
}

#[derive(Default)]
pub struct Yields {
    seen: HashMap<u32, Seen>,
    trials: BTreeMap<BlockingLimit, TrialLift>,
    yields: BTreeMap<BlockingLimit, Yield>,
    repaid_at: BTreeMap<BlockingLimit, Instant>,
}

impl Yields {
    /// Takes one scan of the host's tasks.
    pub fn update(&mut self, waiters: &[Waiter], in_flight: &InFlight, now: Instant) {
        self.follow(waiters, in_flight, now);
        self.judge_trials(waiters, in_flight, now);
        for waiter in waiters {
            let is_served = waiter.suspects.iter().any(|suspect| self.is_lifted(suspect, now));
            let Some(seen) =
                self.seen.get(&waiter.thread).filter(|_| !is_served || waiter.wait == Wait::Killed)
            else {
                continue;
            };
            let is_stalled = |(_, resource): &&BlockingLimit| match waiter.wait {
                // A request also leaves the device a moment before its waiter is woken.
                Wait::Page(_) => seen.unexplained >= if seen.scans >= 2 { 2 } else { 3 },
                Wait::Lock => now >= seen.since + LOCK_WAIT && 4 * seen.idle >= 3 * seen.scans,
                Wait::Killed if *resource == Resource::Cpu => now >= seen.since + CPU_GRACE,
                Wait::Killed => seen.scans >= 2,
            };
            let mut suspects: Vec<_> = (waiter.suspects.iter().filter(is_stalled))
                .filter(|suspect| {
                    matches!(waiter.wait, Wait::Page(_)) || self.can_borrow(suspect, now)
                })
                .filter(|suspect| !seen.cleared.contains(suspect) && !self.is_lifted(suspect, now))
                .collect();
            suspects.sort_by_key(|suspect| !self.yields.contains_key(suspect));
            if let Some(&suspect) = suspects.first() {
                let trial = TrialLift { waiter: waiter.clone(), since: now, idle_scans: 0 };
                self.trials.insert(suspect.clone(), trial);
            }
        }
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.yields.retain(|_, last| now < last.ended_at + last.hold_off + REMEMBER_FOR);
        self.repaid_at.retain(|_, at| now < *at);
    }

    /// Those that are to be lifted now.
    pub fn lifted(&self, now: Instant) -> impl Iterator<Item = &BlockingLimit> {
        let held_off = self.yields.iter().filter(move |(_, last)| last.holds_off(now));
        self.trials.keys().chain(held_off.map(|(suspect, _)| suspect))
    }

    /// The last yield of each suspect that has had one lately.
    pub fn recent(&self) -> &BTreeMap<BlockingLimit, Yield> {
        &self.yields
    }

    /// Whether somebody may be waiting for the next scan.
    pub fn is_watching(&self, now: Instant) -> bool {
        self.lifted(now).next().is_some()
            || self.seen.values().any(|seen| seen.unexplained > 0 && seen.cleared.is_empty())
    }

    fn is_lifted(&self, suspect: &BlockingLimit, now: Instant) -> bool {
        self.lifted(now).any(|lifted| lifted == suspect)
    }

    fn can_borrow(&self, suspect: &BlockingLimit, now: Instant) -> bool {
        self.repaid_at.get(suspect).is_none_or(|at| *at < now + MAX_DEBT * REPAYMENT_FACTOR)
    }

    fn follow(&mut self, waiters: &[Waiter], in_flight: &InFlight, now: Instant) {
        let mut earlier = std::mem::take(&mut self.seen);
        for waiter in waiters {
            let new = Seen {
                switches: waiter.switches,
                since: now,
                scans: 0,
                unexplained: 0,
                idle: 0,
                cleared: Vec::new(),
            };
            let mut seen = match earlier.remove(&waiter.thread) {
                Some(seen) if seen.switches == waiter.switches || waiter.wait == Wait::Killed => {
                    seen
                }
                Some(seen) => Seen { unexplained: seen.unexplained, ..new },
                None => new,
            };
            let is_unexplained = match waiter.wait {
                Wait::Page(device) => {
                    oldest(in_flight, device).is_none_or(|queued| queued > seen.since)
                }
                Wait::Lock => false,
                Wait::Killed => true,
            };
            seen.unexplained =
                if is_unexplained && !waiter.is_over { seen.unexplained + 1 } else { 0 };
            seen.scans += 1;
            seen.idle += u32::from(in_flight.is_empty());
            self.seen.insert(waiter.thread, seen);
        }
    }

    fn judge_trials(&mut self, waiters: &[Waiter], in_flight: &InFlight, now: Instant) {
        for (suspect, mut trial) in std::mem::take(&mut self.trials) {
            let waiter = waiters.iter().find(|waiter| waiter.thread == trial.waiter.thread);
            let has_moved = waiter.is_none_or(|waiter| waiter.switches != trial.waiter.switches);
            let device =
                waiter.and_then(
                    |waiter| if let Wait::Page(device) = waiter.wait { device } else { None },
                );
            trial.idle_scans += u32::from(oldest(in_flight, device).is_none());
            let is_cleared =
                !has_moved && trial.idle_scans >= IDLE_SCANS && suspect.1 != Resource::Cpu;
            let longest = if trial.waiter.wait == Wait::Lock { MAX_LOCK_TRIAL } else { MAX_TRIAL };
            if waiter.is_some() && !is_cleared && now < trial.since + longest {
                self.trials.insert(suspect, trial);
                continue;
            }
            let is_on_page = matches!(trial.waiter.wait, Wait::Page(_));
            if !is_on_page {
                let repaid_at = self.repaid_at.entry(suspect.clone()).or_insert(now);
                *repaid_at = now.max(*repaid_at) + (now - trial.since) * REPAYMENT_FACTOR;
            }
            if has_moved {
                let last = self.yields.get(&suspect).filter(|_| is_on_page);
                let recurs =
                    last.filter(|last| trial.since < last.ended_at + last.hold_off + RECURRENCE);
                let hold_off = recurs.map_or(Duration::ZERO, |last| {
                    (2 * last.hold_off).clamp(FIRST_HOLD_OFF, MAX_HOLD_OFF)
                });
                let waiter = trial.waiter.name;
                self.yields.insert(suspect, Yield { waiter, ended_at: now, hold_off });
            } else if let Some(seen) = self.seen.get_mut(&trial.waiter.thread) {
                seen.cleared.push(suspect);
            }
        }
    }
}

impl Yield {
    pub fn holds_off(&self, now: Instant) -> bool {
        now < self.ended_at + self.hold_off
    }
}

fn oldest(in_flight: &InFlight, device: Option<DeviceNumber>) -> Option<Instant> {
    match device {
        Some(device) => in_flight.get(&device).copied(),
        None => in_flight.values().min().copied(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DISK: DeviceNumber = DeviceNumber(7);

    /// A host that is scanned every 25 ms.
    struct Host {
        yields: Yields,
        now: Instant,
    }

    impl Host {
        fn new() -> Self {
            Self { yields: Yields::default(), now: Instant::now() + Duration::from_secs(1) }
        }

        /// What is lifted after each of so many scans that find this.
        fn scan(
            &mut self,
            times: usize,
            waiter: Option<(Wait, u64)>,
            queued: Option<Instant>,
        ) -> Vec<String> {
            let suspects = ["a", "b"].map(|name| (Workflow::sanitized(name), Resource::Disk));
            let waiter = waiter.map(|(wait, switches)| Waiter {
                thread: 9,
                switches,
                name: "db".into(),
                wait,
                is_over: false,
                suspects: suspects.into(),
            });
            let in_flight = queued.map(|queued| (DISK, queued)).into_iter().collect();
            let scan = |_| {
                self.now += Duration::from_millis(25);
                self.yields.update(waiter.as_slice(), &in_flight, self.now);
                self.yields.lifted(self.now).map(|(workflow, _)| workflow.as_str()).collect()
            };
            (0..times).map(scan).collect()
        }
    }

    const PAGE: Wait = Wait::Page(Some(DISK));

    #[test]
    fn a_wait_for_a_request_at_the_device_lifts_nothing() {
        let mut host = Host::new();
        for wait in [PAGE, Wait::Lock] {
            assert_eq!(host.scan(200, Some((wait, 1)), Some(host.now)).concat(), "");
        }
    }

    #[test]
    fn suspects_are_tried_in_turn_and_only_the_one_that_helped_is_remembered() {
        let mut host = Host::new();
        assert_eq!(host.scan(5, Some((PAGE, 1)), None), ["", "a", "a", "a", "b"]);
        assert_eq!(host.scan(1, None, None), [""]);
        assert_eq!(
            host.yields.recent().keys().map(|(name, _)| name.as_str()).collect::<String>(),
            "b"
        );
        assert_eq!(host.scan(2, Some((PAGE, 2)), None), ["", "b"]);
    }

    #[test]
    fn a_wait_that_no_limit_causes_costs_each_limit_one_trial() {
        let lifted = Host::new().scan(400, Some((Wait::Lock, 1)), None);
        assert_eq!(lifted.concat(), "aaabbb");
    }

    #[test]
    fn stalls_that_recur_keep_the_limit_lifted_for_longer() {
        let mut host = Host::new();
        let lifted_after_stall = |switches| {
            host.scan(2, Some((PAGE, switches)), None);
            host.scan(60, None, None).concat().len()
        };
        assert_eq!([1, 2, 3, 4].map(lifted_after_stall), [0, 10, 20, 40]);
    }

    #[test]
    fn killing_its_own_tasks_does_not_keep_a_workflows_limit_lifted() {
        let mut host = Host::new();
        let mut lifted = 0;
        // An hour of one kill after another.
        for switches in 0..48_000 {
            lifted +=
                host.scan(2, Some((Wait::Killed, switches)), None).concat().matches('a').count();
            assert_eq!(host.scan(1, None, None).concat(), "");
        }
        assert!((1400..1700).contains(&lifted), "lifted in {lifted} scans of 144,000");
    }
}
