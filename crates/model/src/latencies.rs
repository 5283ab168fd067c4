//! How long requests took.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use crate::Stat;

/// The times stand for a workflow's requests if no more than this part of them was left out.
const MAX_UNTIMED_PART: f64 = 0.1;
/// Replies that are left out for their pauses are the slowest, so more of them would hide the p99.
const MAX_STREAMED_PART: f64 = 0.01;

/// Counts of requests by microseconds, as some histogram has rounded them.
type Histogram = BTreeMap<u64, u64>;

/// What became of some requests. Histograms are added up; their percentiles never are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Latencies {
    ended: Histogram,
    /// How many of those had no reply. They count with the time that their callers waited.
    unanswered: u64,
    /// By their time so far.
    pending: Histogram,
    untimed: [u64; Untimed::ALL.len()],
}

/// Why the packets of a connection do not show its response times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Untimed {
    /// It carries HTTP/2.
    Http2,
    /// Its client does not wait for one reply before it sends more.
    Pipelined,
    /// A request or a reply went on for too long to be one message.
    Streamed,
    /// Its protocol has no requests and replies.
    NotRequests,
}

impl Untimed {
    /// Every reason, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Http2, Self::Pipelined, Self::Streamed, Self::NotRequests];
}

impl fmt::Display for Untimed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Http2 => "HTTP/2 and gRPC multiplex their requests",
            Self::Pipelined => "its clients pipeline requests, or send messages that get no reply",
            Self::Streamed => "it streams data, or sends some unasked",
            Self::NotRequests => "SSH, WebSocket and replication have no requests to time",
        })
    }
}

/// One figure that stands for many latencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// Their mean.
    Mean,
    /// The least that so many percent of them do not exceed.
    Percentile(f64),
}

impl Latencies {
    /// A request is reported as pending once it has waited for this many seconds.
    pub const PENDING_AFTER: f64 = 0.25;

    /// Adds `count` requests that took so long.
    pub fn add(&mut self, microseconds: u64, count: u64) {
        add(self.ended.entry(microseconds).or_default(), count);
    }

    /// Notes that `count` of the requests that were added had no reply.
    fn add_unanswered(&mut self, count: u64) {
        add(&mut self.unanswered, count);
    }

    /// Adds `count` requests that have waited so long, and wait on.
    pub fn add_pending(&mut self, microseconds: u64, count: u64) {
        add(self.pending.entry(microseconds).or_default(), count);
    }

    /// Adds `count` messages that could not be timed.
    pub fn add_untimed(&mut self, why: Untimed, count: u64) {
        add(&mut self.untimed[why as usize], count);
    }

    /// Adds a count, unless the stat is not about latencies.
    pub fn add_stat(&mut self, stat: &Stat, count: u64) {
        match *stat {
            Stat::Latency(microseconds) => self.add(microseconds, count),
            Stat::Unanswered => self.add_unanswered(count),
            Stat::Pending(microseconds) => self.add_pending(microseconds, count),
            Stat::Untimed(why) => self.add_untimed(why, count),
            _ => {}
        }
    }

    /// The counts from which [`Self::add_stat`] would make these again.
    pub fn stats(&self) -> impl Iterator<Item = (Stat, u64)> {
        let ended = self.ended.iter().map(|(micros, count)| (Stat::Latency(*micros), *count));
        let pending = self.pending.iter().map(|(micros, count)| (Stat::Pending(*micros), *count));
        let untimed = Untimed::ALL.into_iter().map(Stat::Untimed).zip(self.untimed);
        let all = ended.chain(pending).chain(untimed).chain([(Stat::Unanswered, self.unanswered)]);
        all.filter(|(_, count)| *count > 0)
    }

    /// Adds one request, to three significant digits.
    pub fn record(&mut self, seconds: f64) {
        let microseconds = (seconds * 1e6).round() as u64;
        let step = 10u64.pow(microseconds.max(1).ilog10().saturating_sub(2));
        self.add(microseconds.saturating_add(step / 2) / step * step, 1);
    }

    /// Makes each request that has ended take this much longer.
    pub fn delay_by(&mut self, seconds: f64) {
        let delayed =
            |(micros, count): (u64, u64)| (micros.saturating_add((seconds * 1e6) as u64), count);
        self.ended = std::mem::take(&mut self.ended).into_iter().map(delayed).collect();
    }

    /// How many requests have ended.
    pub fn requests(&self) -> u64 {
        sum(self.ended.values())
    }

    /// How many of them had no reply.
    pub fn unanswered(&self) -> u64 {
        self.unanswered
    }

    /// How many still wait for one.
    pub fn pending(&self) -> u64 {
        sum(self.pending.values())
    }

    /// How many messages could not be timed.
    pub fn untimed(&self) -> u64 {
        sum(&self.untimed)
    }

    /// Whether nothing was seen at all.
    pub fn is_empty(&self) -> bool {
        [self.requests(), self.pending(), self.untimed()] == [0; 3]
    }

    /// The main reason, if too much was left out for the times to be trusted.
    pub fn why_untrusted(&self) -> Option<Untimed> {
        let untimed = self.untimed() as f64;
        let all = untimed + self.requests() as f64;
        let main = Untimed::ALL.into_iter().max_by_key(|why| self.untimed[*why as usize]);
        let streamed = self.untimed[Untimed::Streamed as usize] as f64;
        let hides_tail = (streamed > MAX_STREAMED_PART * all).then_some(Untimed::Streamed);
        main.filter(|_| untimed > MAX_UNTIMED_PART * all).or(hides_tail)
    }

    /// Counts as unanswered the pending requests that have passed `deadline` in the last `period`,
    /// so that each counts once. If no request has ended, all that are past it count.
    pub fn time_out(&mut self, deadline: f64, period: f64) {
        let [from, seen_from, period] = [deadline, deadline.max(Self::PENDING_AFTER), period]
            .map(|seconds| (seconds * 1e6) as u64);
        let until = if self.requests() == 0 { u64::MAX } else { seen_from.saturating_add(period) };
        for (waited, count) in std::mem::take(&mut self.pending) {
            if from < waited && waited <= until {
                self.add(waited, count);
                self.add_unanswered(count);
            }
        }
    }

    /// In seconds, and 0 if there were no requests.
    pub fn seconds(&self, statistic: Statistic) -> f64 {
        let requests = self.requests().max(1) as f64;
        let mut buckets =
            self.ended.iter().map(|(micros, count)| (*micros as f64 / 1e6, *count as f64));
        let Statistic::Percentile(percent) = statistic else {
            return buckets.map(|(seconds, count)| seconds * count).sum::<f64>() / requests;
        };
        let mut seen = 0.0;
        let reached = buckets.find(|(_, count)| {
            seen += count;
            100.0 * seen >= percent * requests
        });
        reached.map_or(0.0, |(seconds, _)| seconds)
    }
}

fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}

fn sum<'a>(counts: impl IntoIterator<Item = &'a u64>) -> u64 {
    counts.into_iter().copied().fold(0, u64::saturating_add)
}

impl AddAssign<&Self> for Latencies {
    fn add_assign(&mut self, other: &Self) {
        other.ended.iter().for_each(|(microseconds, count)| self.add(*microseconds, *count));
        other.pending.iter().for_each(|(waited, count)| self.add_pending(*waited, *count));
        self.untimed.iter_mut().zip(other.untimed).for_each(|(total, count)| add(total, count));
        self.add_unanswered(other.unanswered);
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mean => write!(f, "mean"),
            Self::Percentile(percent) => write!(f, "p{percent}"),
        }
    }
}

/// A length of time, rounded for reading.
pub fn show_time(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_a_time_that_some_request_took() {
        let mut latencies = Latencies::default();
        latencies.add(1000, 99);
        latencies.record(0.12345);
        let figures = [Statistic::Percentile(99.0), Statistic::Percentile(99.1), Statistic::Mean];
        let micros = figures.map(|figure| (latencies.seconds(figure) * 1e6).round());
        assert_eq!(micros, [1000.0, 123_000.0, 2220.0]);
    }

    #[test]
    fn health_checks_do_not_stand_for_a_grpc_server_and_one_grpc_call_voids_nothing() {
        let with_untimed = |count| {
            let mut latencies = Latencies::default();
            latencies.add(1000, 100);
            latencies.add_untimed(Untimed::Http2, count);
            latencies.why_untrusted()
        };
        assert_eq!([1, 1000].map(with_untimed), [None, Some(Untimed::Http2)]);
    }

    #[test]
    fn times_without_their_slowest_twentieth_are_not_trusted() {
        let mut latencies = Latencies::default();
        latencies.add(1000, 95);
        latencies.add_untimed(Untimed::Streamed, 5);
        assert_eq!(latencies.why_untrusted(), Some(Untimed::Streamed));
    }

    #[test]
    fn a_pending_request_times_out_once_unless_nothing_is_answered() {
        let timed_out = |answered| {
            let mut latencies = Latencies::default();
            latencies.add(1000, answered);
            for seconds in [1, 3, 9] {
                latencies.add_pending(seconds * 1_000_000, 1);
            }
            latencies.time_out(2.5, 1.0);
            latencies.unanswered()
        };
        assert_eq!([100, 0].map(timed_out), [1, 2]);
    }
}
