use super::*;
use crate::sample::examples::sample;

const UNFAIR: [(&str, f64, f64); 2] = [("etl/1", 0.9, 15.0), ("web", 0.1, 0.9)];

fn governor(rules: &str) -> Governor {
    Governor::new(toml::from_str(rules).unwrap(), false)
}

fn decisions_on(governor: &mut Governor, sample: &Sample, now: Seconds) -> Vec<Decision> {
    governor.on_report(sample, &CallGraph::default(), now)
}

/// The decisions on a sample that has just ended, with their rates for reading.
fn report(governor: &mut Governor, sample: &Sample) -> Vec<String> {
    let line = |decision: &Decision| {
        let rates = decision
            .rates
            .iter()
            .take(1)
            .map(|(_, rate)| format!(" {:.2}", rate.per_second() / 1e8));
        format!("{} {}{}", decision.action.name(), decision.workflow, rates.collect::<String>())
    };
    decisions_on(governor, sample, sample.start + sample.length).iter().map(line).collect()
}

fn with_latency(mut sample: Sample, milliseconds: u64) -> Sample {
    sample.latencies.entry("web".parse().unwrap()).or_default().add(1000 * milliseconds, 20);
    sample
}

#[test]
fn a_workflow_that_saturates_a_resource_alone_is_left_alone() {
    for kind in ["bottleneck-fair", "dominant-resource-fair"] {
        let alone = sample(0.0, &[("etl", 1.0, 30.0), ("sshd", 0.001, 0.02)]);
        assert!(report(&mut governor(&format!("kind = '{kind}'")), &alone).is_empty());
    }
}

#[test]
fn weights_floors_and_protection_bound_a_fair_share() {
    let decide = |spec: &str| {
        report(&mut governor(&format!("kind = 'bottleneck-fair'\n{spec}")), &sample(0.0, &UNFAIR))
    };
    assert_eq!(decide(""), ["throttle etl 0.50"]);
    assert_eq!(decide("workflow.web.weight = 3"), ["throttle etl 0.25"]);
    assert_eq!(decide("workflow.etl.floor = '70%'"), ["throttle etl 0.70"]);
    assert!(decide("workflow.etl.protected = true").is_empty());
}

#[test]
fn a_host_past_the_cap_is_refused_once_and_gets_its_turn_when_a_lease_lapses() {
    let governor = &mut governor("kind = 'bottleneck-fair'\nmax_hosts = 1");
    let on_b1 = |start| Sample { host: "b1".parse().unwrap(), ..sample(start, &UNFAIR) };
    assert_eq!(report(governor, &sample(0.0, &UNFAIR)), ["throttle etl 0.50"]);
    assert_eq!(report(governor, &on_b1(0.0)), ["refuse etl"]);
    assert!(report(governor, &on_b1(1.0)).is_empty());
    assert!(governor.expire(LEASE).is_empty());
    assert_eq!(governor.expire(1.0 + LEASE)[0].action, Action::Release);
    assert_eq!(report(governor, &on_b1(LEASE)), ["throttle etl 0.50"]);
}

#[test]
fn a_report_from_before_the_last_change_changes_nothing() {
    let governor = &mut governor("kind = 'latency-slo'\nworkflow.web.latency = '10ms'");
    let slow = |start| with_latency(sample(start, &UNFAIR), 45);
    assert_eq!(decisions_on(governor, &slow(0.0), 5.0).len(), 1);
    for start in [1.0, 2.0, 3.0] {
        assert!(decisions_on(governor, &slow(start), 5.1).is_empty());
    }
}

#[test]
fn pushed_latencies_count_in_place_of_measured_ones() {
    let governor = &mut governor("kind = 'latency-slo'\nworkflow.web.latency = '10ms'");
    let slow = with_latency(sample(0.0, &UNFAIR), 45).latencies.pop_first().unwrap().1;
    governor.push(&"web/front".parse().unwrap(), &slow, 0.5);
    assert_eq!(report(governor, &with_latency(sample(0.0, &UNFAIR), 1)), ["throttle etl 0.11"]);
}

#[test]
fn in_shadow_a_policy_keeps_to_its_first_step() {
    let rules = toml::from_str("kind = 'latency-slo'\nworkflow.web.latency = '10ms'").unwrap();
    let governor = &mut Governor::new(rules, true);
    let all =
        (0..20).flat_map(|at| report(governor, &with_latency(sample(at.into(), &UNFAIR), 45)));
    assert_eq!(all.collect::<Vec<_>>(), ["throttle etl 0.11"]);
}

#[test]
fn a_dominant_share_is_cut_where_the_others_wait_even_if_another_resource_would_run_out() {
    let mut both = sample(0.0, &[("calc", 0.83, 15.0), ("scan", 0.17, 3.0)]);
    let mut calm = sample(0.0, &[("calc", 0.41, 0.0), ("scan", 0.33, 0.0)]).resources.remove(0);
    calm.name = "disk:sdb".parse().unwrap();
    both.resources.push(calm);
    let governor = &mut governor("kind = 'dominant-resource-fair'\nworkflow.scan.weight = 2");
    assert_eq!(report(governor, &both), ["throttle calc 0.40"]);
}

#[test]
fn a_tiny_load_on_a_resource_that_was_never_full_is_no_dominant_share() {
    let mut both = sample(0.0, &[("a", 0.5, 8.0), ("b", 0.5, 8.0)]);
    let trickle = sample(0.0, &[("a", 0.0001, 0.0)]).resources.remove(0);
    both.resources.push(crate::Resource {
        name: "network".parse().unwrap(),
        min_capacity: 0.0,
        min_full_load: 0.0,
        ..trickle
    });
    assert!(report(&mut governor("kind = 'dominant-resource-fair'"), &both).is_empty());
}

#[test]
fn nobody_is_throttled_for_one_who_is_starved_on_other_cpus() {
    let mut pinned = sample(0.0, &[("a", 1.0, 15.0), ("b", 3.0, 0.0)]);
    pinned.resources[0]
        .users
        .iter_mut()
        .zip([64..65, 0..3])
        .for_each(|(user, cpus)| user.cpus = cpus.collect());
    assert!(report(&mut governor("kind = 'bottleneck-fair'"), &pinned).is_empty());
}

#[test]
fn a_throttle_is_released_when_the_others_have_almost_no_load() {
    let governor = &mut governor("kind = 'bottleneck-fair'");
    report(governor, &sample(0.0, &UNFAIR));
    let is_free = |second: i32| {
        let load = governor
            .throttles_on(&"a1".parse().unwrap())
            .next()
            .map(|(_, active)| active.throttle.load.min(0.98));
        report(
            governor,
            &sample(second.into(), &[("etl", load.unwrap_or(0.98), 15.0), ("cron", 0.02, 0.011)]),
        );
        load.is_none()
    };
    let rounds: Vec<_> = (1..30).map(is_free).collect();
    assert!(!rounds[0] && rounds[20..].iter().all(|is_free| *is_free), "{rounds:?}");
}

#[test]
fn latencies_that_are_pushed_for_many_hosts_are_acted_on_at_each() {
    let governor = &mut governor("kind = 'latency-slo'\nworkflow.web.latency = '10ms'");
    let on = |host: i32, start| Sample {
        host: format!("h{host}").parse().unwrap(),
        ..sample(start, &UNFAIR)
    };
    (0..50).for_each(|host| drop(report(governor, &on(host, 0.0))));
    let mut all = Latencies::default();
    all.add(45_000, 50 * 20);
    governor.push(&"web".parse().unwrap(), &all, 1.5);
    assert!((0..50).all(|host| report(governor, &on(host, 1.0)) == ["throttle etl 0.11"]));
}

#[test]
fn a_host_leaves_a_miss_to_the_one_where_the_time_is_lost() {
    let governor = &mut governor("kind = 'latency-slo'\nworkflow.web.latency = '10ms'");
    let slow = with_latency(sample(0.0, &UNFAIR), 45).latencies.pop_first().unwrap().1;
    for start in (0..5).map(f64::from) {
        governor.push(&"web".parse().unwrap(), &slow, start + 0.5);
        report(governor, &sample(start, &UNFAIR));
        let calm = sample(start, &[("etl", 0.3, 0.1), ("web", 0.1, 0.1)]);
        assert!(report(governor, &Sample { host: "b1".parse().unwrap(), ..calm }).is_empty());
    }
}

#[test]
fn a_wait_behind_itself_on_another_host_excuses_no_culprit() {
    let governor = &mut governor("kind = 'latency-slo'\nworkflow.web.latency = '10ms'");
    let slow = with_latency(sample(0.0, &UNFAIR), 45).latencies.pop_first().unwrap().1;
    governor.push(&"web".parse().unwrap(), &slow, 0.5);
    report(governor, &Sample { host: "b1".parse().unwrap(), ..sample(0.0, &[("web", 1.0, 50.0)]) });
    assert_eq!(report(governor, &sample(0.0, &UNFAIR)), ["throttle etl 0.11"]);
}

#[test]
fn a_reader_that_is_throttled_has_room_to_write() {
    let governor = &mut governor("kind = 'bottleneck-fair'");
    let decisions = decisions_on(governor, &sample(0.0, &UNFAIR), 1.0);
    let rates =
        decisions[0].rates.iter().map(|(point, rate)| (point.name(), rate.per_second().round()));
    assert_eq!(rates.collect::<Vec<_>>(), [("disk-read", 5e7), ("disk-write", 2.5e7)]);
}

#[test]
fn a_resource_that_is_mostly_idle_is_not_shared_out_however_long_its_bursts_wait() {
    let bursts = sample(0.0, &[("etl", 0.04, 0.2), ("web", 0.01, 0.2)]);
    assert!(report(&mut governor("kind = 'bottleneck-fair'"), &bursts).is_empty());
}

#[test]
fn with_a_target_and_weights_the_rest_is_shared_however_much_the_protected_one_takes() {
    let rules = "kind = ['latency-slo', 'bottleneck-fair']
                 workflow.web.latency = '10ms'
                 workflow.a.weight = 2";
    let busy = sample(0.0, &[("a", 0.2, 8.0), ("b", 0.2, 8.0), ("web", 0.6, 0.1)]);
    assert_eq!(report(&mut governor(rules), &with_latency(busy, 5)), ["throttle b 0.13"]);
}

#[test]
fn a_small_cut_is_made_if_it_is_much_to_the_one_who_is_starved() {
    let nearly_fair = sample(0.0, &[("a", 0.84, 15.0), ("b", 0.16, 3.0)]);
    let governor = &mut governor("kind = 'bottleneck-fair'\nworkflow.a.weight = 4");
    assert_eq!(report(governor, &nearly_fair), ["throttle a 0.80"]);
}
