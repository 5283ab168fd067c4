use tenantry_api::v1::MissedTarget;
use tenantry_model::Counter::{CpuTime, CpuWait};
use tenantry_model::{CpuSet, Stat};
use tenantry_usage::host_sample::examples::host_state_on;

use super::*;
use crate::Recording;

/// A workflow, and its milliseconds on a CPU and waiting for one.
type Use<'a> = (&'a str, u64, u64);

const CALM: Use = ("web", 100, 5);
const SLOWED: Use = ("web", 100, 600);

#[derive(Default)]
struct Host {
    recording: Recording,
    second: u64,
    limits: Vec<EnforcedLimit>,
    misses: Vec<TargetMiss>,
    stats: Vec<(&'static str, Stat, u64)>,
    cpus: CpuSet,
    versions: Vec<Incident>,
}

impl Host {
    fn run(&mut self, seconds: u64, uses: &[Use]) -> &mut Self {
        let times = uses
            .iter()
            .flat_map(|&(name, time, wait)| [(name, CpuTime, time), (name, CpuWait, wait)]);
        let state = host_state_on(&self.cpus, &Vec::from_iter(times), &self.stats);
        for _ in 0..seconds {
            self.second += 1;
            let second = self.recording.add(
                &state,
                1000 * self.second,
                &self.limits,
                &self.misses,
                |_, _, _, _| {},
            );
            self.versions.extend(second.incidents);
        }
        self
    }

    /// Oldest first: the victim, the main culprit and the seconds.
    fn incidents(&self) -> Vec<String> {
        let line = |incident: Incident| {
            let (span, culprit) = (incident_span(&incident).unwrap(), incident.culprits.first());
            let end = if incident.ongoing { "".into() } else { (span.end / 1000).to_string() };
            format!(
                "{} {} {}..{end}",
                incident.workflow,
                culprit.map_or("-", |it| &it.workflow),
                span.start / 1000
            )
        };
        latest_versions(self.versions.clone()).into_iter().rev().map(line).collect()
    }
}

#[test]
fn a_newcomer_has_an_incident_only_where_the_resource_is_full() {
    let beside = |load| {
        let mut host = Host { cpus: CpuSet::from_words(&[1]), ..Host::default() };
        host.run(60, &[("job", 20, 100), ("web", load, 0)]).incidents()
    };
    assert_eq!([beside(400), beside(950)], [vec![], vec!["job web 0.."]]);
}

#[test]
fn the_seconds_in_which_a_resource_fills_up_do_not_become_usual() {
    let mut host = Host { cpus: CpuSet::from_words(&[1]), ..Host::default() };
    host.run(3, &[("web", 70, 420), ("etl", 420, 2000)]).run(10, &[SLOWED, ("etl", 900, 5000)]);
    assert_eq!(host.incidents(), ["web etl 3.."]);
}

#[test]
fn a_wait_for_the_cache_is_an_incident_if_it_is_mostly_behind_others() {
    let behind = |culprit: &str, milliseconds: u64| {
        let behind = Stat::Behind(Label::cache(), Workflow::sanitized(culprit));
        [behind, Stat::Wait(Label::cache())].map(|stat| ("web", stat, milliseconds * 1_000_000))
    };
    let with = |own| {
        let stats = [behind("backup", 300), behind("web", own)].concat();
        Host { stats, ..Host::default() }.run(20, &[CALM]).incidents()
    };
    assert_eq!([with(900), with(100)], [vec![], vec!["web backup 0.."]]);
}

#[test]
fn a_hog_is_the_culprit_and_not_a_victim_of_its_victim() {
    let mut host = Host::default();
    host.run(30, &[CALM]).run(20, &[SLOWED, ("etl/1", 900, 7000)]);
    assert_eq!(host.incidents(), ["web etl 30.."]);
    assert_eq!(host.run(10, &[CALM]).incidents(), ["web etl 30..50"]);
    let incident = host.versions.pop().unwrap();
    assert_eq!(
        incident.summary,
        "web was slowed 7.0 times on a1 for 20 s: it waited 12.00 s for cpu, 100% of that behind etl."
    );
    assert_eq!(
        incident.remedy.unwrap().command_on("a1"),
        "sudo tenantry limit set etl --cpu 0.45 --host a1 --for 1h"
    );
}

#[test]
fn a_server_is_proposed_a_target_from_its_calm_seconds_and_a_job_a_weight() {
    let proposed = |calm, slowed| {
        let mut host = Host { stats: calm, ..Host::default() };
        host.run(30, &[CALM]).stats = slowed;
        host.run(9, &[SLOWED, ("etl", 900, 0)]).versions.pop().unwrap().policy.unwrap()
    };
    let requests = |micros| vec![("web", Stat::Latency(micros), 100)];
    let of_server = "kind = \"latency-slo\"\n\n[workflow.\"web\"]\nlatency = \"9ms\"\n";
    assert_eq!(proposed(requests(4200), requests(90_000)), of_server);
    assert!(proposed(Vec::new(), Vec::new()).ends_with("weight = 10\n"));
}

#[test]
fn a_short_burst_and_a_wait_that_is_usual_are_no_incidents() {
    let mut host = Host::default();
    for _ in 0..20 {
        host.run(30, &[CALM]).run(3, &[SLOWED, ("etl", 900, 100)]);
    }
    host.run(600, &[("a", 500, 500), ("b", 500, 500)]);
    assert_eq!(host.incidents(), [""; 0]);
}

#[test]
fn a_workflow_that_grows_and_then_waits_is_not_a_victim() {
    let mut host = Host::default();
    host.run(30, &[("etl", 10, 0), ("db", 300, 0)]).run(30, &[("etl", 700, 5000), ("db", 300, 50)]);
    assert_eq!(host.incidents(), [""; 0]);
}

#[test]
fn a_second_hog_that_takes_over_is_an_incident_of_its_own() {
    let mut host = Host::default();
    host.run(10, &[CALM])
        .run(20, &[SLOWED, ("etl", 900, 0)])
        .run(20, &[SLOWED, ("backup", 900, 0)]);
    assert_eq!(host.run(10, &[CALM]).incidents(), ["web etl 10..30", "web backup 30..50"]);
}

#[test]
fn a_long_incident_does_not_become_usual_within_hours_and_is_published_seldom() {
    let mut host = Host::default();
    host.run(60, &[CALM]).run(7200, &[SLOWED, ("etl", 900, 0)]);
    assert_eq!(host.incidents(), ["web etl 60.."]);
    assert!(host.versions.len() < 200, "{}", host.versions.len());
}

#[test]
fn a_wait_that_was_there_from_the_start_becomes_usual_after_six_hours() {
    let incidents = Host::default().run(6 * 3600 + 60, &[SLOWED, ("etl", 900, 0)]).incidents();
    assert_eq!(incidents, ["web etl 0..21601"]);
}

#[test]
fn a_jump_of_the_clock_ends_an_incident_and_begins_another() {
    let mut host = Host::default();
    host.run(10, &[CALM]).run(10, &[SLOWED, ("etl", 900, 0)]).second = 9000;
    assert_eq!(
        host.run(10, &[SLOWED, ("etl", 900, 0)]).incidents(),
        ["web etl 10..20", "web etl 9000.."]
    );
}

#[test]
fn a_missed_target_has_its_backends_waits_and_the_throttle_that_followed() {
    let mut host = Host::default();
    let target =
        MissedTarget { statistic: "p99".into(), target_seconds: 0.01, latency_seconds: Some(0.2) };
    host.run(10, &[CALM, ("db", 100, 0)]).misses = vec![TargetMiss {
        workflow: "web".into(),
        backends: vec!["db".into()],
        target: Some(target),
    }];
    host.run(8, &[CALM, ("db", 100, 600), ("etl", 900, 0)]).misses.clear();
    let (workflow, point) = (Workflow::sanitized("etl"), Point::Cpu.into());
    host.limits = vec![EnforcedLimit {
        workflow,
        point,
        device: None,
        source: Source::Policy,
        rate: 0.25,
        is_binding: true,
    }];
    assert_eq!(host.run(30, &[CALM, ("etl", 250, 3000)]).incidents(), ["web etl 10..18"]);
    let Incident { summary, limits, policy, .. } = host.versions.pop().unwrap();
    assert!(
        summary.starts_with("web missed its p99 target of 10.00 ms on a1 for 8 s, with up to 200"),
        "{summary}"
    );
    assert_eq!((&*limits[0].source, limits[0].rate, policy), ("policy", 0.25, None));
}

#[test]
fn a_crowd_of_small_neighbours_makes_an_incident_with_no_culprit() {
    let names = Vec::from_iter((0..300).map(|number| format!("cron-{number}")));
    let crowd = Vec::from_iter(names.iter().map(|name| (&**name, 3, 0)).chain([SLOWED]));
    assert_eq!(Host::default().run(5, &[CALM]).run(10, &crowd).incidents(), ["web - 5.."]);
}

#[test]
fn a_host_in_trouble_as_a_whole_has_few_incidents() {
    let names = Vec::from_iter((0..300).map(|number| format!("web-{number}")));
    let all = |wait| {
        Vec::from_iter(names.iter().map(|name| (&**name, 10, wait)).chain([("etl", 9000, 0)]))
    };
    assert_eq!(Host::default().run(5, &all(0)).run(10, &all(500)).incidents().len(), MAX_ONGOING);
}
