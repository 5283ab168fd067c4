//! The policy in a closed loop, with a host whose latency is a function of what its hogs get.

use crate::calls::examples::graph;
use crate::sample::examples::sample;
use crate::{CallGraph, Governor, QueueDelay, Sample, SloState};

/// `web` has a target of 10 ms, and hogs that take all that they may of one resource.
struct Host {
    governor: Governor,
    calls: CallGraph,
    hogs: Vec<String>,
    has_priority: bool,
    now: f64,
    /// The decisions so far, but for adjustments.
    log: Vec<String>,
}

/// What the hogs have in one second.
struct Loads {
    each: Vec<f64>,
    /// Of those at normal priority.
    competing: f64,
}

impl Host {
    fn new(hogs: usize, more_rules: &str) -> Self {
        let rules = format!("kind = 'latency-slo'\nworkflow.web.latency = '10ms'\n{more_rules}");
        Self {
            governor: Governor::new(toml::from_str(&rules).unwrap(), false),
            calls: CallGraph::default(),
            hogs: (0..hogs).map(|at| format!("hog{at}")).collect(),
            has_priority: false,
            now: 0.0,
            log: Vec::new(),
        }
    }

    fn with_priorities(hogs: usize) -> Self {
        Self { has_priority: true, ..Self::new(hogs, "") }
    }

    fn loads(&self) -> Loads {
        let host = "a1".parse().unwrap();
        let of = |hog: &String| {
            let active = self.governor.throttles_on(&host).find(|(key, _)| key.1.as_str() == hog);
            let (most, defers) = active.map_or((1.0, false), |(_, active)| {
                (active.throttle.load, active.throttle.low_priority.is_some())
            });
            (most.min(0.9 / self.hogs.len() as f64), defers)
        };
        let competing = self.hogs.iter().map(of).filter(|one| !one.1).map(|one| one.0).sum();
        Loads { each: self.hogs.iter().map(|hog| of(hog).0).collect(), competing }
    }

    /// Plays so many seconds, and returns the latency of each in milliseconds.
    fn run(&mut self, seconds: usize, latency: impl Fn(&Loads) -> f64) -> Vec<f64> {
        self.run_with(seconds, latency, |_| {})
    }

    fn run_with(
        &mut self,
        seconds: usize,
        latency: impl Fn(&Loads) -> f64,
        change: impl Fn(&mut Sample),
    ) -> Vec<f64> {
        let second = |_| {
            let loads = self.loads();
            let hogs = self.hogs.iter().zip(&loads.each).map(|(hog, load)| (&**hog, *load, 2.0));
            let users: Vec<_> = hogs.chain([("web", 0.1, 0.02 + 0.8 * loads.competing)]).collect();
            let (mut sample, milliseconds) = (sample(self.now, &users), latency(&loads));
            sample.resources[0].has_priority = self.has_priority;
            sample.running = self.hogs.iter().map(|hog| hog.parse().unwrap()).collect();
            let latencies = sample.latencies.entry("web".parse().unwrap()).or_default();
            latencies.add((1e3 * milliseconds) as u64, 20);
            change(&mut sample);
            self.now += 1.0;
            let decisions = self.governor.on_report(&sample, &self.calls, self.now).into_iter();
            let lines = decisions.map(|one| format!("{} {}", one.action.name(), one.workflow));
            self.log.extend(lines.filter(|line| !line.starts_with("adjust")));
            milliseconds
        };
        (0..seconds).map(second).collect()
    }

    fn state(&self) -> SloState {
        self.governor.slos().next().unwrap().2.state.clone()
    }
}

fn linear(loads: &Loads) -> f64 {
    2.0 + 20.0 * loads.competing
}

/// Puts a queue in the way of `web`'s replies.
fn reply_delay(mean: f64, deviation: f64) -> impl Fn(&mut Sample) {
    let delay = QueueDelay { mean, deviation };
    move |sample| _ = sample.reply_delays.insert("web".parse().unwrap(), delay)
}

fn misses(latencies: &[f64]) -> usize {
    latencies.iter().filter(|milliseconds| **milliseconds > 10.0).count()
}

#[test]
fn one_cut_ends_a_miss_and_what_is_not_needed_comes_back_with_no_other_miss() {
    let mut host = Host::new(3, "workflow.hog0.weight = 2");
    assert_eq!(misses(&host.run(30, linear)), 1);
    // The target is met up to a load of 0.4.
    let Loads { each, competing } = host.loads();
    assert!(competing > 0.32 && (each[0] / each[1] - 2.0).abs() < 0.1, "{each:?}");
}

#[test]
fn a_queue_that_gives_no_warning_is_not_overfilled_twice_in_a_minute() {
    let mut host = Host::new(1, "");
    let cliff = |loads: &Loads| if loads.competing < 0.7 { 2.0 } else { 200.0 };
    assert_eq!(misses(&host.run(60, cliff)), 2);
    assert!(host.loads().competing > 0.6);
}

#[test]
fn a_low_priority_that_does_the_job_stays_with_no_quota_beside_any_number_of_hogs() {
    let mut host = Host::with_priorities(24);
    assert_eq!(misses(&host.run(600, linear)), 1);
    assert!(host.log.len() == 24 && host.loads().each.iter().sum::<f64>() > 0.89);
}

#[test]
fn one_starved_hog_gets_its_floor_and_the_others_keep_their_low_priority() {
    let mut host = Host::with_priorities(3);
    host.run(3, linear);
    host.run_with(1, linear, |sample| sample.resources[0].users[0].load = 0.001);
    let Loads { each, competing } = host.loads();
    assert!(each[0] == competing && (0.016..0.02).contains(&each[0]) && each[1] == 0.3, "{each:?}");
    host.run(11, linear);
    assert_eq!(host.loads().competing, 0.0);
}

#[test]
fn the_floors_of_many_hogs_do_not_add_up_to_a_miss() {
    let mut host = Host::new(32, "");
    let latencies = host.run(20, |loads| 2.0 + 100.0 * loads.competing);
    assert_eq!(misses(&latencies[5..]), 0);
}

#[test]
fn a_gain_is_kept_when_the_target_is_just_missed_and_the_miss_is_shown() {
    let mut host = Host::with_priorities(1);
    let latencies = host.run(50, |loads| 10.1 + 30.0 * loads.competing);
    assert!(latencies[1..].iter().all(|latency| *latency == 10.1));
    assert_eq!((host.loads().each[0], &host.log[..]), (0.9, &["throttle hog0".to_owned()][..]));
    assert!(matches!(host.state(), SloState::Missed(Some(_))));
}

#[test]
fn a_throttle_that_does_not_help_is_released_and_not_soon_tried_again() {
    let mut host = Host::new(1, "");
    host.run(60, |_| 45.0);
    assert_eq!(host.log, ["throttle hog0", "release hog0", "give-up web"]);
    assert!(matches!(host.state(), SloState::Unattainable(_)));
}

#[test]
fn a_step_that_does_harm_is_reverted_in_two_seconds_and_its_culprits_are_then_tried_apart() {
    let mut host = Host::new(2, "");
    // In some way that no probe sees, web depends on hog1.
    let latency =
        |loads: &Loads| if loads.each[1] < 0.4 { 245.0 } else { 2.0 + 20.0 * loads.each[0] };
    let latencies = host.run_with(60, latency, |sample| sample.resources[0].users[1].load *= 0.9);
    assert_eq!(latencies[..4], [11.0, 245.0, 245.0, 11.0]);
    assert!(latencies[4..].iter().all(|latency| *latency == 11.0));
    let later = host.run_with(30, latency, |sample| sample.resources[0].users[1].load *= 0.9);
    assert_eq!(misses(&later[5..]), 0, "{later:?}");
}

#[test]
fn a_few_more_requests_do_not_excuse_a_step_that_does_harm() {
    let mut host = Host::new(1, "");
    host.run(1, |_| 15.0);
    let more = |sample: &mut Sample| {
        sample.latencies.values_mut().for_each(|all| all.add(245_000, 7));
    };
    host.run_with(2, |_| 245.0, more);
    assert_eq!(host.log, ["throttle hog0", "release hog0"]);
}

#[test]
fn a_step_is_checked_although_another_workflow_with_a_target_has_just_left() {
    for delay in 0..6 {
        let mut host = Host::new(1, "workflow.admin.latency = '1s'");
        let ask = |sample: &mut Sample| {
            sample.latencies.entry("admin".parse().unwrap()).or_default().add(1000, 1);
        };
        host.run_with(1, |_| 5.0, ask);
        host.run(delay, |_| 5.0);
        let latencies = host.run(20, |loads| if loads.each[0] < 0.8 { 245.0 } else { 15.0 });
        assert_eq!(latencies.iter().filter(|one| **one > 15.0).count(), 2, "{latencies:?}");
    }
}

#[test]
fn a_target_that_is_only_just_met_does_not_take_the_hog_to_its_floor() {
    let mut host = Host::new(1, "");
    assert!(misses(&host.run(300, |loads| 9.3 + loads.competing)) <= 2);
    assert!(host.loads().competing > 0.3, "{}", host.loads().competing);
}

#[test]
fn the_target_is_met_again_soon_after_a_long_stall_with_no_culprit() {
    let mut host = Host::new(1, "");
    host.run(15, linear);
    host.run(25, |_| 200.0);
    assert_eq!(misses(&host.run(20, linear)[4..]), 0);
}

#[test]
fn load_on_other_cpus_does_not_raise_the_floors_of_pinned_hogs() {
    let mut host = Host::with_priorities(24);
    let pin = |sample: &mut Sample| {
        let users = &mut sample.resources[0].users;
        users.iter_mut().for_each(|user| user.cpus = (0..1).collect());
        let far = crate::User::new("far".parse().unwrap());
        users.push(crate::User { load: 20.0, cpus: (1..32).collect(), ..far });
    };
    assert_eq!(misses(&host.run_with(20, linear, pin)), 1);
}

#[test]
fn the_quota_of_a_culprit_with_a_floor_does_not_pass_to_the_others_when_it_exits() {
    let mut host = Host { has_priority: true, ..Host::new(2, "workflow.hog1.floor = '5%'") };
    host.run(10, |loads| 2.0 + 60.0 * loads.competing);
    host.hogs.pop();
    for _ in 0..10 {
        host.run(1, linear);
        assert_eq!(host.loads().each, [0.9]);
    }
}

#[test]
fn a_culprit_that_is_exempt_is_not_cut_along_with_a_new_one() {
    let mut host = Host::with_priorities(1);
    let latency = |loads: &Loads| match loads.each[0] < 0.4 {
        true => 245.0,
        false => 12.0 + 20.0 * loads.competing,
    };
    assert!(host.run(10, latency).contains(&245.0));
    host.hogs.push("late".into());
    assert!(!host.run(20, latency).contains(&245.0));
}

#[test]
fn a_low_priority_spares_the_protected_workflows_at_the_resource() {
    let mut host = Host { has_priority: true, ..Host::new(2, "workflow.hog1.protected = true") };
    host.run(2, linear);
    let (_, active) = host.governor.throttles_on(&"a1".parse().unwrap()).next().unwrap();
    let spared = &active.throttle.low_priority.as_ref().unwrap().spared;
    assert!(spared.iter().any(|name| name.as_str() == "hog1"));
}

#[test]
fn a_miss_just_after_a_deep_cut_does_not_keep_the_hog_down() {
    let mut host = Host::new(1, "");
    host.run(2, linear);
    host.run(1, |_| 10.0);
    host.run(1, |_| 30.0);
    host.run(30, linear);
    assert!(host.loads().competing > 0.3, "{}", host.loads().competing);
}

#[test]
fn a_surge_that_is_still_growing_is_not_taken_for_harm() {
    let mut host = Host::new(1, "");
    host.run_with(1, |_| 12.0, |sample| sample.resources[0].users[1].wait = 0.05);
    host.run(2, |_| 80.0);
    assert_eq!(host.log, ["throttle hog0"]);
}

#[test]
fn throttles_that_work_outlast_misses_with_no_culprit() {
    let mut host = Host::new(1, "");
    host.run(15, linear);
    host.run(8, |_| 50.0);
    assert_eq!(misses(&host.run(30, linear)), 0);
    assert!(host.log == ["throttle hog0"] && host.loads().competing > 0.3, "{:?}", host.log);
}

#[test]
fn one_miss_among_hits_throttles_nobody_and_a_second_does() {
    let mut host = Host::new(1, "");
    let logs = [5.0, 45.0, 5.0, 45.0].map(|latency| (host.run(1, |_| latency), host.log.len()).1);
    assert_eq!(logs, [0, 0, 0, 1]);
}

#[test]
fn an_idle_hog_keeps_its_throttle_and_one_that_has_exited_does_not() {
    let mut host = Host::new(1, "");
    host.run(10, linear);
    let rest = |sample: &mut Sample| drop(sample.resources[0].users.remove(0));
    host.run_with(30, |_| 2.0, rest);
    assert_eq!(misses(&host.run(5, linear)), 0);
    host.run_with(4, |_| 2.0, |sample| (rest(sample), sample.running.clear()).0);
    assert_eq!(host.log, ["throttle hog0", "release hog0"]);
}

#[test]
fn a_wait_in_a_backend_counts_and_the_backend_is_never_throttled() {
    let mut host = Host::new(1, "");
    host.calls = graph(&[("web@a1", "shop/app@a1")]);
    host.hogs = vec!["shop/batch".into()];
    let in_backend = |sample: &mut Sample| {
        let users = &mut sample.resources[0].users;
        let app = crate::User { workflow: "shop/app".parse().unwrap(), ..users[1].scaled(3.0) };
        users[1].wait = 0.0;
        users.push(app);
    };
    assert_eq!(misses(&host.run_with(20, linear, in_backend)), 1);
    assert_eq!(host.log, ["throttle shop/batch"]);
}

#[test]
fn a_workflow_that_turns_out_to_be_a_backend_is_released() {
    let mut host = Host::new(1, "");
    host.run(1, linear);
    host.calls = graph(&[("web@b1", "hog0@a1")]);
    host.run(3, |_| 5.0);
    assert_eq!(host.log, ["throttle hog0", "release hog0"]);
}

#[test]
fn a_backlog_at_the_client_hides_no_culprit() {
    let mut host = Host::new(1, "");
    host.run(1, |_| 5000.0);
    assert_eq!(host.log, ["throttle hog0"]);
}

#[test]
fn a_queue_on_the_way_out_counts_towards_the_latency() {
    let mut host = Host::new(1, "");
    host.run_with(1, |_| 1.0, reply_delay(0.05, 0.0));
    assert_eq!(host.log, ["throttle hog0"]);
}

#[test]
fn times_that_cannot_be_trusted_begin_no_throttle_and_end_those_that_hold() {
    let mut host = Host::new(1, "");
    let multiplex = |sample: &mut Sample| {
        let latencies = sample.latencies.values_mut();
        latencies.for_each(|all| all.add_untimed(tenantry_model::Untimed::Http2, 100));
    };
    host.run_with(5, linear, multiplex);
    assert!(host.log.is_empty() && matches!(host.state(), SloState::Unmeasured(_)));
    host.run(1, linear);
    host.run_with(6, linear, multiplex);
    assert_eq!(host.log, ["throttle hog0", "release hog0"]);
}

#[test]
fn a_light_neighbour_is_not_throttled_for_a_wait_behind_unwatched_work() {
    let mut host = Host::new(1, "");
    host.run_with(
        5,
        |_| 50.0,
        |sample| {
            sample.resources[0].users[0].load = 0.1;
            sample.resources[0].unwatched = vec![0.8];
        },
    );
    assert_eq!(host.log, ["give-up web"]);
}

#[test]
fn the_late_replies_meet_a_queue_when_it_is_longest() {
    let logs = [0.001, 0.003].map(|deviation| {
        let mut host = Host::new(1, "");
        host.run_with(1, |_| 1.0, reply_delay(0.004, deviation));
        host.log.len()
    });
    assert_eq!(logs, [0, 1]);
}

#[test]
fn near_misses_lower_a_priority_and_set_no_rate() {
    let loads = [Host::with_priorities(1), Host::new(1, "")].map(|mut host| {
        host.run(5, |_| 9.5);
        (host.loads().each[0], host.loads().competing)
    });
    assert_eq!(loads, [(0.9, 0.0), (0.9, 0.9)]);
}

#[test]
fn a_noisy_latency_is_kept_further_below_the_target() {
    let mut host = Host::new(1, "");
    let random = std::cell::RefCell::new(fastrand::Rng::with_seed(1));
    let noisy = |loads: &Loads| linear(loads) * (1.0 - 0.15 * random.borrow_mut().f64().ln());
    let missed = misses(&host.run(1000, noisy));
    assert!(missed < 20, "{missed}");
    assert!(host.loads().competing > 0.12, "{}", host.loads().competing);
}

#[test]
fn hogs_that_take_turns_may_all_come_back_at_once() {
    let mut host = Host::new(4, "");
    let cliff = |loads: &Loads| if loads.competing < 0.85 { 2.0 } else { 200.0 };
    host.run(2, cliff);
    let rest = |sample: &mut Sample| drop(sample.resources[0].users.drain(..3));
    host.run_with(20, |_| 2.0, rest);
    assert_eq!(misses(&host.run(5, cliff)), 0);
}

#[test]
fn a_light_neighbour_that_takes_the_room_of_a_cut_joins_it_at_the_next_report() {
    let mut host = Host::new(2, "");
    let with = |loads: [f64; 2]| {
        move |sample: &mut Sample| {
            sample.resources[0].users.iter_mut().zip(loads).for_each(|(hog, load)| hog.load = load);
        }
    };
    host.run_with(1, |_| 50.0, with([0.85, 0.05]));
    assert_eq!(host.log, ["throttle hog0"]);
    host.run_with(1, |_| 50.0, with([0.1, 0.8]));
    assert_eq!(host.log, ["throttle hog0", "throttle hog1"]);
}

#[test]
fn a_surge_on_another_host_is_not_taken_for_harm() {
    let mut host = Host::new(1, "");
    let web = "web".parse().unwrap();
    for milliseconds in [30, 100, 100, 100] {
        let mut latencies = tenantry_model::Latencies::default();
        latencies.add(1000 * milliseconds, 20);
        host.governor.push(&web, &latencies, host.now + 0.5);
        host.run(1, |_| 1.0);
        let mut other = sample(host.now - 1.0, &[("far", 0.9, 2.0), ("web", 0.1, 10.0)]);
        other.host = "a2".parse().unwrap();
        host.governor.on_report(&other, &host.calls, host.now);
    }
    assert_eq!(host.log, ["throttle hog0"]);
}

#[test]
fn a_queue_on_the_way_out_that_grows_is_not_taken_for_harm() {
    let mut host = Host::new(1, "");
    for mean in [0.015, 0.05, 0.05] {
        host.run_with(1, |_| 1.0, reply_delay(mean, 0.0));
    }
    assert_eq!(host.log, ["throttle hog0"]);
}

#[test]
fn a_culprit_with_no_process_here_is_not_released_while_another_host_holds_it_back() {
    let mut host = Host::new(1, "");
    let away = |sample: &mut Sample| {
        sample.resources[0].users.remove(0);
        sample.running.clear();
    };
    host.run(1, |_| 50.0);
    for milliseconds in [50, 2, 2, 2, 2, 2, 2, 2] {
        let mut other = sample(host.now - 1.0, &[("hog0", 0.9, 2.0), ("web", 0.1, 1.0)]);
        other.host = "a2".parse().unwrap();
        other.latencies.entry("web".parse().unwrap()).or_default().add(1000 * milliseconds, 20);
        host.governor.on_report(&other, &host.calls, host.now);
        host.run_with(1, |_| 2.0, away);
    }
    assert_eq!(host.log, ["throttle hog0"]);
}

#[test]
fn stalls_that_add_no_wait_put_no_quota_on_top_of_a_low_priority() {
    let mut host = Host::with_priorities(1);
    host.run(10, linear);
    for _ in 0..5 {
        host.run(2, |_| 30.0);
        assert_eq!(host.loads().each, [0.9]);
        host.run(3, linear);
    }
}

#[test]
fn a_culprit_can_be_cut_and_raised_again_once_it_is_exempt_no_longer() {
    let mut host = Host::new(1, "");
    let harmed = |loads: &Loads| match loads.competing {
        ..0.1 => 245.0,
        load => 12.0 + 40.0 * load,
    };
    assert!(host.run(10, harmed).contains(&245.0));
    let latencies = host.run(120, |loads| 2.0 + 100.0 * loads.competing);
    assert_eq!(misses(&latencies[90..]), 0);
}

#[test]
fn a_steady_queue_on_the_way_out_hides_no_harm() {
    let mut host = Host::new(1, "");
    for milliseconds in [10.0, 35.0, 35.0] {
        host.run_with(1, |_| milliseconds, reply_delay(0.02, 0.0));
    }
    assert_eq!(host.log, ["throttle hog0", "release hog0"]);
}

#[test]
fn an_unknown_capacity_is_not_taken_from_a_second_that_was_filled_in_part() {
    let mut host = Host::new(1, "");
    let unknown = |sample: &mut Sample| sample.resources[0].min_capacity = 0.0;
    let cliff = |loads: &Loads| if loads.competing < 0.85 { 2.0 } else { 200.0 };
    host.run_with(1, cliff, |sample| {
        unknown(sample);
        sample.resources[0].users[0] = sample.resources[0].users[0].scaled(0.3);
    });
    host.run_with(15, cliff, unknown);
    assert!(host.loads().competing > 0.75, "{}", host.loads().competing);
}

#[test]
fn an_unknown_capacity_is_not_taken_from_the_first_of_two_hogs_to_start() {
    let mut host = Host::new(2, "");
    let unknown = |sample: &mut Sample| sample.resources[0].min_capacity = 0.0;
    let with = |loads: [f64; 2]| {
        move |sample: &mut Sample| {
            unknown(sample);
            sample.resources[0].users.iter_mut().zip(loads).for_each(|(hog, load)| hog.load = load);
        }
    };
    host.run_with(2, |_| 200.0, with([0.3, 0.02]));
    host.run_with(1, |_| 100.0, with([0.04, 0.86]));
    assert_eq!(host.log, ["throttle hog0", "throttle hog1"]);
    let cliff = |loads: &Loads| if loads.competing < 0.85 { 2.0 } else { 200.0 };
    assert_eq!(misses(&host.run_with(15, cliff, unknown)), 0);
    assert!(host.loads().competing > 0.6, "{}", host.loads().competing);
}

#[test]
fn a_rise_that_comes_with_a_longer_wait_on_another_host_takes_nothing_back_here() {
    let mut host = Host::new(1, "");
    let web = "web".parse().unwrap();
    let mut run = |milliseconds: u64, wait_there| {
        let mut latencies = tenantry_model::Latencies::default();
        latencies.add(1000 * milliseconds, 20);
        host.governor.push(&web, &latencies, host.now + 0.5);
        let mut other = sample(host.now, &[("far", 0.5, 0.1), ("web", 0.1, wait_there)]);
        other.host = "a2".parse().unwrap();
        host.governor.on_report(&other, &host.calls, host.now + 1.0);
        host.run(1, |_| 1.0);
        host.loads().competing
    };
    run(50, 0.01);
    let before = (0..15).map(|_| run(2, 0.01)).last().unwrap();
    assert!(before < 0.9 && run(9, 1.5) >= before);
}

#[test]
fn the_noise_before_a_surge_does_not_slow_what_is_given_back() {
    let mut host = Host::new(1, "");
    [1.0, 8.0].repeat(5).into_iter().for_each(|latency| drop(host.run(1, |_| latency)));
    host.run(2, |_| 50.0);
    host.run(4, |loads| 3.0 + loads.competing);
    assert!(host.loads().competing > 0.25, "{}", host.loads().competing);
}

#[test]
fn a_second_miss_within_the_usual_noise_is_not_taken_for_harm() {
    let mut host = Host::new(1, "");
    host.run(2, |_| 50.0);
    let latencies = [2.0, 4.0].repeat(6).into_iter().chain([17.0, 17.0, 3.0, 23.0]);
    latencies.for_each(|latency| drop(host.run(1, |_| latency)));
    host.run(3, |_| 2.0);
    assert_eq!(misses(&host.run(20, |loads| 2.0 + 100.0 * loads.competing)[10..]), 0);
}
