//! What is usual for each workflow at each resource, and whether a second is far from that.

use foldhash::HashMap;
use tenantry_model::{Label, Latencies, Statistic, Workflow};
use tenantry_policy::Resource;

use crate::blame::Blame;

/// In seconds a second. Nobody notices less.
const MIN_WAIT: f64 = 0.03;
/// The wait behind others is at least this part of the time in service, and so many times the usual part.
const MIN_RATIO: f64 = 0.5;
const TIMES_USUAL: f64 = 4.0;
/// A hog waits behind its victim too. So the others have to have this part of the waiter's load,
const MIN_OTHERS_LOAD: f64 = 0.5;
/// and where the waiter's own load has grown by this factor, or has no history, more than all of it.
const GROWTH: f64 = 2.0;
const CLEARLY_HEAVIER: f64 = 3.0;
/// With fewer seconds than this, nothing is usual yet. Then the ratio has to be this large, and the
/// resource this full. Brief work waits many times as long as it runs on a CPU that is half idle.
const MIN_SECONDS: u32 = 2;
const MIN_RATIO_WITHOUT_HISTORY: f64 = 3.0;
const FULL: f64 = 0.85;
/// A resource that is filling up looks like that too, so such waits are learnt only after these seconds.
const MAX_UNDECIDED: u32 = 5;
/// Memory serves nobody, so there the wait behind others has to be this long, and this part of all.
const MIN_MEMORY_WAIT: f64 = 0.1;
const MIN_MEMORY_PART: f64 = 0.5;
/// The usual is the mean of about so many active seconds.
const WINDOW: u32 = 600;
/// Unusual seconds are not learnt from, until there have been this many more of them than of others.
const USUAL_AFTER: u32 = 6 * 3600;
/// One that has been idle for this long is forgotten, or for a minute if there are too many.
const IDLE_MS: u64 = 86_400_000;
const IDLE_WHEN_FULL_MS: u64 = 60_000;
const MAX_BASELINES: usize = 32_768;

#[derive(Default)]
pub struct Baselines {
    all: HashMap<(Workflow, Label), Baseline>,
    /// Of servers: the mean p99 of their calm seconds, how many those are, and when the last was.
    p99s: HashMap<Workflow, (f64, u32, u64)>,
    pruned_at: u64,
}

/// Means, per second.
#[derive(Default)]
struct Baseline {
    seconds: u32,
    unusual_seconds: u32,
    undecided_seconds: u32,
    hold: f64,
    wait: f64,
    behind_others: f64,
    load: f64,
    seen_at: u64,
}

pub struct Verdict {
    pub is_unusual: bool,
    pub usual_slowdown: Option<f64>,
}

impl Baselines {
    /// Also learns from the second.
    pub fn judge(&mut self, resource: &Resource, blame: &Blame, now: u64) -> Verdict {
        let (user, key) = (blame.user, (blame.user.workflow.clone(), resource.name.clone()));
        let mut untracked = Baseline::default();
        let usual = match self.all.len() < MAX_BASELINES || self.all.contains_key(&key) {
            true => self.all.entry(key).or_default(),
            false => &mut untracked,
        };
        let behind_others = user.wait - blame.own;
        let has_history = usual.seconds >= MIN_SECONDS && usual.hold > 0.0;
        let capacity =
            if user.cpus.is_any() { resource.min_capacity } else { user.cpus.count().into() };
        let min_ratio = match has_history {
            true => MIN_RATIO.max(TIMES_USUAL * usual.behind_others / usual.hold),
            false => MIN_RATIO_WITHOUT_HISTORY,
        };
        let is_steady = has_history && user.load <= GROWTH * usual.load;
        let min_load = user.load * if is_steady { MIN_OTHERS_LOAD } else { CLEARLY_HEAVIER };
        let is_unusual = if resource.name.is_of_memory() {
            // A workflow is seen here only while it waits, so its first seconds say nothing.
            let usual = if usual.seconds < WINDOW { 0.0 } else { usual.behind_others };
            behind_others
                >= MIN_MEMORY_WAIT.max(MIN_MEMORY_PART * user.wait).max(TIMES_USUAL * usual)
        } else {
            behind_others >= MIN_WAIT.max(min_ratio * user.hold) && blame.others_load >= min_load
        };
        let usual_slowdown = has_history.then(|| 1.0 + usual.wait / usual.hold);

        usual.seen_at = now;
        let has_room =
            !resource.name.is_of_memory() && blame.others_load + user.load < FULL * capacity;
        let is_undecided = is_unusual && !has_history && has_room;
        let is_unusual = is_unusual && !is_undecided;
        usual.undecided_seconds += u32::from(is_undecided);
        if is_undecided && usual.undecided_seconds <= MAX_UNDECIDED {
            return Verdict { is_unusual, usual_slowdown };
        }
        usual.unusual_seconds =
            usual.unusual_seconds.saturating_add_signed(if is_unusual { 1 } else { -1 });
        if is_unusual && usual.unusual_seconds < USUAL_AFTER {
            return Verdict { is_unusual, usual_slowdown };
        }
        usual.seconds = WINDOW.min(usual.seconds + 1);
        let weight = f64::from(usual.seconds).recip();
        let means = [&mut usual.hold, &mut usual.wait, &mut usual.behind_others, &mut usual.load];
        for (mean, figure) in
            means.into_iter().zip([user.hold, user.wait, behind_others, user.load])
        {
            *mean += weight * (figure - *mean);
        }
        Verdict { is_unusual, usual_slowdown }
    }

    /// Learns from a second in which a server was in no trouble.
    pub fn add_latencies(&mut self, server: &Workflow, latencies: &Latencies, now: u64) {
        let has_room = self.p99s.len() < MAX_BASELINES || self.p99s.contains_key(server);
        if has_room && latencies.requests() > 0 && latencies.why_untrusted().is_none() {
            let (mean, seconds, seen_at) = self.p99s.entry(server.clone()).or_default();
            (*seconds, *seen_at) = (WINDOW.min(*seconds + 1), now);
            *mean += (latencies.seconds(Statistic::Percentile(99.0)) - *mean) / f64::from(*seconds);
        }
    }

    pub fn usual_p99(&self, server: &Workflow) -> Option<f64> {
        self.p99s.get(server).map(|(mean, ..)| *mean)
    }

    pub fn prune(&mut self, now: u64) {
        if now >= self.pruned_at + IDLE_WHEN_FULL_MS {
            let idle = if self.all.len() < MAX_BASELINES / 2 { IDLE_MS } else { IDLE_WHEN_FULL_MS };
            self.all.retain(|_, usual| now < usual.seen_at + idle);
            self.p99s.retain(|_, (.., seen_at)| now < *seen_at + idle);
            self.pruned_at = now;
        }
    }
}
