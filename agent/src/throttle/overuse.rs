//! Whether each limit on CPU or disk holds, by what the probes count.
//!
//! A throttle can be in place and still be escaped, so this is what "enforced" rests on.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_api::v1::UsageReport;
use tenantry_model::{AnyPoint, Label, LimitId, Point, Resource, Usage, Workflow};

use super::Share;
use super::coverage::Member;

/// A verdict rests on this many reports, of which `MIN_REPORTS_ABOVE` have to be above the limit.
const REPORTS: usize = 6;
const MIN_REPORTS_ABOVE: usize = 3;
/// Demand that moves between cgroups or devices lets a little more through.
const TOLERANCE: f64 = 1.15;
/// What may pass on top of that: so many seconds' worth, and one large request.
const BURST_SECONDS: f64 = 0.5;
const LARGE_REQUEST_BYTES: f64 = 2e6;
/// For how long after a limit is set what is counted may be from before it.
const SETTLING: Duration = Duration::from_millis(500);
/// Each new cgroup starts with a full allowance, so short-lived ones are given less, down to this.
const MIN_CORRECTION: f64 = 0.25;
/// A limit counts as having short-lived cgroups for this many reports after each new one.
const CHURN_REPORTS: u32 = 3;

#[derive(Clone, Copy)]
struct Period {
    seconds: f64,
    used: f64,
    allowed: f64,
}

/// An amount or a rate.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub total: f64,
    /// The part of it in split servers.
    pub as_tenant: f64,
}

struct UsageWindow {
    point: Point,
    device: Option<Label>,
    rate: f64,
    /// The highest rate since the last report.
    peak: f64,
    since: Instant,
    periods: VecDeque<Period>,
    unwritten: u64,
    /// The highest ID among its cgroups so far.
    newest_member: u64,
    /// For how many more reports it counts as having new cgroups all the time.
    churning_for: u32,
    correction: f64,
    /// The rate that was used, while that is too much.
    excessive: Option<f64>,
    last_use: Use,
}

#[derive(Default)]
pub struct Overuse {
    windows: HashMap<LimitId, UsageWindow>,
    by_workflow: HashMap<Workflow, Vec<LimitId>>,
    /// Those with any use in their periods.
    active: HashSet<LimitId>,
    /// It is kept with no limit too, for the first one's sake.
    last_report: Arc<UsageReport>,
}

/// What a report has changed.
#[derive(Default)]
pub struct Changes {
    pub verdicts: Vec<LimitId>,
    pub has_new_corrections: bool,
}

impl Overuse {
    pub fn set_shares(&mut self, shares: &[Share<AnyPoint>], now: Instant) {
        let mut earlier = std::mem::take(&mut self.windows);
        self.by_workflow.clear();
        for share in shares {
            let Some(point) = share
                .point
                .kernel()
                .filter(|it| matches!(it.resource(), Resource::Cpu | Resource::Disk))
            else {
                continue;
            };
            let mut window = earlier.remove(&share.limit).unwrap_or_else(|| UsageWindow {
                point,
                device: share.device.clone(),
                rate: 0.0,
                peak: 0.0,
                since: now,
                periods: VecDeque::new(),
                unwritten: 0,
                newest_member: 0,
                churning_for: 0,
                correction: 1.0,
                excessive: None,
                last_use: Use::default(),
            });
            (window.rate, window.peak) = (share.rate, window.peak.max(share.rate));
            self.windows.insert(share.limit, window);
            self.by_workflow.entry(share.workflow.clone()).or_default().push(share.limit);
        }
    }

    /// What was used while the limits were lifted on purpose says nothing of them.
    pub fn restart(&mut self, now: Instant) {
        self.windows.values_mut().for_each(|window| window.since = now);
    }

    pub fn note_members(&mut self, limit: LimitId, members: &[Member]) {
        let newest = members.iter().map(|member| member.id).max().unwrap_or(0);
        if let Some(window) =
            self.windows.get_mut(&limit).filter(|window| newest > window.newest_member)
        {
            window.churning_for = if window.newest_member == 0 { 0 } else { CHURN_REPORTS };
            window.newest_member = newest;
        }
    }

    /// The factor for the rate that a limit's cgroups are given.
    pub fn correction(&self, limit: LimitId) -> f64 {
        self.windows.get(&limit).map_or(1.0, |window| window.correction)
    }

    /// The rate in the last report, for a limit on CPU or disk.
    pub fn last_use(&self, limit: LimitId) -> Option<Use> {
        self.windows.get(&limit).map(|window| window.last_use)
    }

    /// Why a limit is not enforced, if its workflow stays above it. `bypass` is a known cause.
    pub fn verdict(&self, limit: LimitId, bypass: Option<&str>) -> Option<String> {
        let window = self.windows.get(&limit)?;
        let guess = match window.point {
            _ if window.is_churning() => "its cgroups come and go faster than their throttles act",
            Point::Cpu => {
                "its work runs outside the throttled cgroups, or under a scheduler that ignores quotas"
            }
            Point::DiskRead => "its requests reach the disk without passing its cgroup's throttle",
            _ => "its file system may write back outside the writer's cgroup",
        };
        let used = window.point.unit().show(window.excessive?);
        Some(format!("it stays above the limit, at {used}: {}", bypass.unwrap_or(guess)))
    }

    /// `unwritten` is as in a [`Status`](super::cgroups::Status), and none before a limit is applied.
    pub fn measure(
        &mut self,
        report: &Arc<UsageReport>,
        unwritten: impl Fn(LimitId) -> Option<u64>,
        now: Instant,
    ) -> Changes {
        let earlier = std::mem::replace(&mut self.last_report, report.clone());
        if self.windows.is_empty() {
            return Changes::default();
        }
        let mut used = self.used_between(&earlier, report);
        self.active.extend(used.keys());
        let (mut changes, length) = (Changes::default(), Duration::from_millis(report.recorded_ms));
        self.active.retain(|id| {
            let Some(window) = self.windows.get_mut(id) else { return false };
            let (verdict, correction) = (window.excessive, window.correction);
            let Use { total, as_tenant } = used.remove(id).unwrap_or_default();
            let seconds = length.as_secs_f64().max(0.001);
            window.last_use = Use { total: total / seconds, as_tenant: as_tenant / seconds };
            match unwritten(*id) {
                Some(bytes) if now >= window.since + SETTLING + length => {
                    window.add(length.as_secs_f64(), total, bytes);
                }
                Some(bytes) => window.unwritten = bytes,
                None => window.since = now,
            }
            changes.verdicts.extend((window.excessive != verdict).then_some(*id));
            changes.has_new_corrections |= window.correction != correction;
            total > 0.0 || window.periods.iter().any(|period| period.used > 0.0)
        });
        changes
    }

    fn used_between(&self, earlier: &UsageReport, report: &UsageReport) -> HashMap<LimitId, Use> {
        let earlier: HashMap<_, _> = earlier.series.iter().map(|it| (it.id, &it.usage)).collect();
        let mut used = HashMap::default();
        for series in &report.series {
            let name = series.workflow.as_str();
            let lineage = name.match_indices('/').map(|(end, _)| &name[..end]).chain([name]);
            let delta = LazyCell::new(|| {
                let before = earlier.get(&series.id).map(|words| Usage::from_words(words));
                Usage::from_words(&series.usage).since(&before.unwrap_or_default())
            });
            for id in lineage.filter_map(|name| self.by_workflow.get(name)).flatten() {
                let UsageWindow { point, device, .. } = &self.windows[id];
                let is_covered = device
                    .as_ref()
                    .is_none_or(|only| Some(only.as_str()) == series.device.as_deref());
                if let Some(amount) =
                    point.share_of(&delta).filter(|amount| is_covered && *amount > 0.0)
                {
                    let sum: &mut Use = used.entry(*id).or_default();
                    sum.total += amount;
                    sum.as_tenant += if series.is_tenant { amount } else { 0.0 };
                }
            }
        }
        used
    }
}

impl UsageWindow {
    fn add(&mut self, seconds: f64, mut used: f64, unwritten: u64) {
        let allowed = std::mem::replace(&mut self.peak, self.rate) * seconds;
        // Buffered writes are counted as they are made. If the excess is piling up in the page
        // cache, the limit is holding it. That is read at other moments, hence the half.
        let piled_up = unwritten as f64 - std::mem::replace(&mut self.unwritten, unwritten) as f64;
        if self.point == Point::DiskWrite && piled_up > (used - allowed) / 2.0 {
            used = used.min(allowed);
        }
        if self.periods.len() == REPORTS {
            self.periods.pop_front();
        }
        self.periods.push_back(Period { seconds, used, allowed });

        self.churning_for = self.churning_for.saturating_sub(1);
        self.correction = match self.is_churning() && used > 0.0 {
            true => (self.correction * (allowed / used).sqrt()).clamp(MIN_CORRECTION, 1.0),
            false => 1.0,
        };

        let sum = |part: fn(&Period) -> f64| self.periods.iter().map(part).sum::<f64>();
        let is_in_bytes = matches!(self.point, Point::DiskRead | Point::DiskWrite);
        let burst = self.rate * BURST_SECONDS + if is_in_bytes { LARGE_REQUEST_BYTES } else { 0.0 };
        let above =
            self.periods.iter().filter(|period| period.used > TOLERANCE * period.allowed).count();
        let is_excessive = above >= MIN_REPORTS_ABOVE
            && sum(|one| one.used) > TOLERANCE * sum(|one| one.allowed) + burst;
        self.excessive = is_excessive.then(|| sum(|one| one.used) / sum(|one| one.seconds));
    }

    fn is_churning(&self) -> bool {
        self.churning_for > 0
    }
}

#[cfg(test)]
mod tests {
    use tenantry_api::v1::Series;
    use tenantry_model::Counter::DiskWriteBytes;

    use super::*;

    fn report_of(total: &Usage) -> Arc<UsageReport> {
        let series = Series {
            id: 1,
            workflow: "etl/job".into(),
            usage: total.to_words(),
            ..Series::default()
        };
        UsageReport { recorded_ms: 1000, series: vec![series], ..UsageReport::default() }.into()
    }

    /// Whether a limit of 5 MB/s is said to be escaped, after each of these seconds. Each has the
    /// megabytes that were written, and those that were in the page cache at its end.
    fn verdicts(seconds: &[(u64, u64)]) -> String {
        let (mut overuse, start) = (Overuse::default(), Instant::now());
        let share = crate::throttle::example_share(1, "etl", Point::DiskWrite.into(), 5e6);
        overuse.set_shares(&[share], start);
        let mut total = Usage::default();
        let second = |(at, &(written, unwritten)): (u64, &(u64, u64))| {
            total.add(DiskWriteBytes, written * 1_000_000);
            overuse.measure(
                &report_of(&total),
                |_| Some(unwritten * 1_000_000),
                start + Duration::from_secs(at),
            );
            if overuse.verdict(1, None).is_some() { 'X' } else { '.' }
        };
        (1..).zip(seconds).map(second).collect()
    }

    #[test]
    fn the_first_report_under_the_first_limit_counts_only_its_own_second() {
        let (mut overuse, now) = (Overuse::default(), Instant::now());
        overuse.measure(&report_of(&Usage::from_iter([(DiskWriteBytes, 900)])), |_| None, now);
        let share = crate::throttle::example_share(1, "etl", Point::DiskWrite.into(), 5e6);
        overuse.set_shares(&[share], now);
        overuse.measure(&report_of(&Usage::from_iter([(DiskWriteBytes, 905)])), |_| None, now);
        assert_eq!(overuse.last_use(1).unwrap().total, 5.0);
    }

    #[test]
    fn a_workflow_that_stays_above_its_limit_is_found_out_and_later_cleared() {
        assert_eq!(verdicts(&[[(60, 0); 5], [(5, 0); 5]].concat()), "...XXXXX..");
        assert_eq!(verdicts(&[(0, 0), (60, 0)].repeat(4)), ".....XXX");
    }

    #[test]
    fn use_from_before_the_limit_a_burst_and_held_writeback_are_no_escape() {
        assert_eq!(verdicts(&[(900, 0), (5, 0), (40, 0), (5, 0), (5, 0), (5, 0)]), "......");
        assert_eq!(verdicts(&[(60, 55), (60, 110), (60, 150), (60, 220), (60, 275)]), ".....");
    }
}
