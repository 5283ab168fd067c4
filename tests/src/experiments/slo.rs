//! Experiments in which background work surges, one workflow at a time, and others have SLOs.

use std::ops::Range;

use super::Bound::{AtLeast, AtMost};
use super::testbed::{Testbed, TestbedConfig};
use super::trial::{Sample, Trial, TrialRunner};
use super::workload::{Workload, WorkloadSample};
use super::{Control, Extent, Outcome, Panel, Run, mean};
use crate::median;

/// In seconds, as are all lengths here.
const QUIET: usize = 4;
const GRACE: usize = 5;
/// What a load may take to end its last requests.
const ENDING: usize = 2;
const SHORT_SURGE: usize = 14;
/// The search for a static limit halves the gap, on a logarithmic scale, between the free rate and
/// this part of it. So it ends within 6% of the best.
const LEAST_PART: f64 = 0.16;
const HALVINGS: usize = 5;
/// A limit holds if it misses at most once in this long, after the grace.
const PROBE: usize = 10;
/// Where victims may wait.
const RESOURCES: [&str; 5] = ["disk", "cpu", "store.runtime", "store.handlers", "store.namespace"];

pub struct SloExperiment<'a> {
    pub title: &'static str,
    pub config: TestbedConfig,
    /// Each with its target for the 99th percentile, in milliseconds.
    pub victims: &'static [(Workload, f64)],
    pub surges: &'a [Surge],
    /// Of each surge.
    pub seconds: usize,
    /// They are there throughout, and must be left alone.
    pub bystanders: &'static [Workload],
}

pub struct Surge {
    pub workload: Workload,
    /// Where a static limit holds it.
    pub point: &'static str,
}

/// A trial, and when each surge was.
struct SurgeTrial(Trial, Vec<Range<usize>>);

impl SloExperiment<'_> {
    pub fn run(&self, extent: Extent) -> Outcome {
        let testbed = &Testbed::start(self.config);
        self.steady()
            .chain(self.surges.iter().map(|surge| &surge.workload))
            .for_each(|workload| workload.prepare(testbed));
        let seconds = if extent.is_full() { self.seconds } else { SHORT_SURGE };
        let mut trials = Vec::new();
        if extent.is_full() {
            trials.push(self.run_trial(TrialRunner::new(testbed, Control::None), seconds));
            let rates = self.best_static_rates(testbed, &trials[0]);
            let mut runner = TrialRunner::new(testbed, Control::Static);
            self.surges.iter().zip(rates).for_each(|(surge, rate)| surge.limit(&mut runner, rate));
            trials.push(self.run_trial(runner, seconds));
        }
        for _ in 0..extent.runs() {
            let mut runner = TrialRunner::new(testbed, Control::Policy);
            runner.apply(&policy(self.victims));
            trials.push(self.run_trial(runner, seconds));
        }
        let references = extent.is_full().then(|| [&trials[0], &trials[1]]);
        Outcome {
            title: self.title,
            panels: vec![
                Panel::logarithmic("p99 latency, in SLOs", Some(1.0)),
                Panel::linear("background work, in % of uncontrolled"),
            ],
            runs: trials.iter().map(|one| self.evaluate(one, references)).collect(),
        }
    }

    fn steady(&self) -> impl Iterator<Item = &Workload> {
        self.victims.iter().map(|(workload, _)| workload).chain(self.bystanders)
    }

    fn run_trial(&self, mut runner: TrialRunner, seconds: usize) -> SurgeTrial {
        self.steady().for_each(|workload| runner.start(workload));
        let run_surge = |Surge { workload, .. }: &Surge| {
            runner.run_for(QUIET);
            runner.start(workload);
            let during = runner.run_for(seconds);
            runner.stop(workload);
            during
        };
        let surges = self.surges.iter().map(run_surge).collect();
        SurgeTrial(runner.end(), surges)
    }

    /// For each surge, the highest limit that holds.
    fn best_static_rates(&self, testbed: &Testbed, free: &SurgeTrial) -> Vec<f64> {
        let search = |(at, surge): (usize, &Surge)| {
            let (mut low, mut high) = (LEAST_PART * free.rate(self, at), free.rate(self, at));
            if self.part_met(&free.0, after_grace(&free.1[at])) >= 0.95 {
                return f64::INFINITY;
            }
            for _ in 0..HALVINGS {
                let rate = (low * high).sqrt();
                *if self.holds(testbed, surge, rate) { &mut low } else { &mut high } = rate;
            }
            low
        };
        self.surges.iter().enumerate().map(search).collect()
    }

    /// Each limit is tried afresh, since the backlog that one leaves would fail the next.
    fn holds(&self, testbed: &Testbed, surge: &Surge, rate: f64) -> bool {
        let mut runner = TrialRunner::new(testbed, Control::Static);
        surge.limit(&mut runner, rate);
        self.steady().chain([&surge.workload]).for_each(|workload| runner.start(workload));
        runner.run_for(GRACE);
        let is_missed = |_: &usize| {
            let second = runner.run_for(1);
            self.part_met(&runner.trial, second) < 1.0
        };
        let second_miss = (0..PROBE).filter(is_missed).nth(1);
        let has_surged = runner.end().samples[..=GRACE]
            .iter()
            .any(|sample| surge.amount(sample.of(&surge.workload)) > 0.0);
        has_surged && second_miss.is_none()
    }

    /// The worst victim's latency, in its targets.
    fn latency_ratio(&self, sample: &Sample) -> f64 {
        self.victims.iter().map(|victim| latency_ratio(victim, sample)).fold(0.0, f64::max)
    }

    fn part_met(&self, trial: &Trial, seconds: impl IntoIterator<Item = usize>) -> f64 {
        mean(seconds.into_iter().map(|at| f64::from(self.latency_ratio(&trial.samples[at]) <= 1.0)))
    }

    /// `references` are the trials with no control and with static limits.
    fn evaluate(
        &self,
        surge_trial @ SurgeTrial(trial, surges): &SurgeTrial,
        references: Option<[&SurgeTrial; 2]>,
    ) -> Run {
        let mut run = trial.run();
        for victim @ (workload, _) in self.victims {
            run.draw(0, workload.workflow, trial.line(|sample| latency_ratio(victim, sample)));
        }
        let slowest = surges.iter().map(|during| self.recovery(&trial.samples[during.clone()]));
        run.record(
            "SLOs met again within, s",
            slowest.fold(0.0, f64::max),
            Some(AtMost(GRACE as f64)),
        );
        let met = self.part_met(trial, surges.iter().flat_map(after_grace));
        run.record("seconds met after that, %", 100.0 * met, Some(AtLeast(95.0)));
        let stolen = mean(trial.line(|sample| sample.stolen));
        run.record("CPU that the hypervisor took, in % of a core", 100.0 * stolen, None);
        for (at, (surge, during)) in self.surges.iter().zip(surges).enumerate() {
            let (name, settled) = (surge.workload.workflow, after_grace(during));
            let ratios = trial.line(|sample| self.latency_ratio(sample));
            run.record(
                format!("{name}: median of the worst p99, in SLOs"),
                median(&ratios[settled.clone()]),
                None,
            );
            let wait = |kind| {
                trial.mean(&settled, |sample| {
                    self.victims.iter().map(|(victim, _)| sample.wait(victim, kind)).sum()
                })
            };
            for kind in RESOURCES {
                run.record(
                    format!("{name}: victims' wait for {kind}, ms/s"),
                    1e3 * wait(kind),
                    None,
                );
            }
            let throttled = trial.line(|sample| sample.throttles(&surge.workload).into());
            run.record(format!("{name}: seconds throttled"), throttled.iter().sum(), None);
            run.record(format!("{name}: rate, a second"), surge_trial.rate(self, at), None);
            let [free, fixed] =
                references.unwrap_or([surge_trial; 2]).map(|other| other.rate(self, at));
            run.draw(
                1,
                name,
                trial.line(|sample| 100.0 * surge.amount(sample.of(&surge.workload)) / free),
            );
            if references.is_some() {
                let kept = 100.0 * surge_trial.rate(self, at) / fixed;
                run.record(
                    format!("{name}: in % of the static limit's"),
                    kept,
                    Some(AtLeast(80.0)),
                );
            }
        }
        run.record(
            "seconds with the wrong one throttled",
            self.wrongly_throttled(surge_trial),
            Some(AtMost(0.0)),
        );
        run
    }

    /// The seconds until the SLOs are first met after a miss.
    fn recovery(&self, surge: &[Sample]) -> f64 {
        let is_met = |sample: &Sample| self.latency_ratio(sample) <= 1.0;
        let Some(miss) = surge[..GRACE].iter().position(|sample| !is_met(sample)) else {
            return 0.0;
        };
        surge[miss..].iter().position(is_met).map_or(f64::INFINITY, |later| (miss + later) as f64)
    }

    /// A throttle may outlast its surge by the grace, while the policy sees that it is over.
    fn wrongly_throttled(&self, SurgeTrial(trial, surges): &SurgeTrial) -> f64 {
        let is_wrong = |(at, sample): &(usize, &Sample)| {
            let idle =
                self.surges.iter().zip(surges).filter(|(_, during)| {
                    !(during.start..during.end + ENDING + GRACE).contains(at)
                });
            self.steady()
                .chain(idle.map(|(surge, _)| &surge.workload))
                .any(|workload| sample.throttles(workload))
        };
        trial.samples.iter().enumerate().filter(is_wrong).count() as f64
    }
}

pub fn policy(victims: &[(Workload, f64)]) -> String {
    let line = |(workload, target): &(Workload, f64)| {
        format!("workflow.{}.latency = '{target}ms'\n", workload.workflow)
    };
    format!("kind = 'latency-slo'\n{}", victims.iter().map(line).collect::<String>())
}

/// A second in which no request ended is a miss.
fn latency_ratio((workload, target): &(Workload, f64), sample: &Sample) -> f64 {
    sample.of(workload).p99.map_or(f64::INFINITY, |p99| 1e3 * p99 / target)
}

fn after_grace(surge: &Range<usize>) -> Range<usize> {
    surge.start + GRACE..surge.end
}

impl SurgeTrial {
    fn rate(&self, experiment: &SloExperiment, surge: usize) -> f64 {
        let (during, surge) = (after_grace(&self.1[surge]), &experiment.surges[surge]);
        self.0.mean(&during, |sample| surge.amount(sample.of(&surge.workload)))
    }
}

impl Surge {
    fn counts_calls(&self) -> bool {
        self.point == "store.rpc"
    }

    fn amount(&self, second: WorkloadSample) -> f64 {
        if self.counts_calls() { second.requests } else { second.bytes }
    }

    fn limit(&self, runner: &mut TrialRunner, rate: f64) {
        if rate.is_finite() {
            let unit = if self.counts_calls() { "" } else { "B" };
            runner.limit(
                self.workload.workflow,
                &format!("--point {}={rate:.0}{unit}/s", self.point),
            );
        }
    }
}
