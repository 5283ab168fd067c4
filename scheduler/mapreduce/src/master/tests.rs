use std::time::Duration;

use tenantry_yarn::messages::{Exit, Placement};

use super::tracker::Tracker;
use crate::config::JobConfig;
use crate::protocol::{Attempt, Kind, Report};
use crate::{Settings, Split};

fn job(maps: u64, reduces: u32) -> Tracker {
    let split = |at| Split {
        file: Some("in".into()),
        hosts: vec!["a".into()],
        ..Split::generated(at..at + 1)
    };
    let config = JobConfig { reduces, ..JobConfig::of(&Settings::default()).unwrap() };
    Tracker::new((0..maps).map(split).collect(), config, 1)
}

fn map(task: u32, number: u32) -> Attempt {
    Attempt { kind: Kind::Map, task, number }
}

fn reduce(task: u32, number: u32) -> Attempt {
    Attempt { kind: Kind::Reduce, task, number }
}

fn report(attempt: Attempt, node: &str, outcome: Option<Result<(), String>>) -> Report {
    let counters = [("g".to_owned(), [("n".to_owned(), 1)].into())].into();
    Report {
        attempt,
        node: node.into(),
        done: 0.1,
        activity: 1,
        status: None,
        counters,
        known_outputs: 0,
        unfetchable: Vec::new(),
        outcome,
    }
}

impl Tracker {
    fn wanted_at(&mut self, seconds: u64) -> Vec<Attempt> {
        self.advance(Duration::from_secs(seconds));
        self.requests().iter().map(|request| request.attempt).collect()
    }

    fn succeed(&mut self, attempt: Attempt, node: &str) {
        self.on_report(report(attempt, node, Some(Ok(())))).unwrap();
    }
}

#[test]
fn reducers_start_once_a_map_is_done_and_none_waits_for_room() {
    let mut job = job(3, 1);
    assert_eq!(job.wanted_at(0), [map(0, 0), map(1, 0), map(2, 0)]);
    job.succeed(map(0, 0), "a:1");
    job.on_report(report(map(1, 0), "b:1", None));
    assert_eq!(job.wanted_at(0), [map(1, 0), map(2, 0)]);
    job.on_report(report(map(2, 0), "a:1", None));
    assert_eq!(job.wanted_at(0), [map(1, 0), map(2, 0), reduce(0, 0)]);
    assert_eq!(job.on_report(report(reduce(0, 0), "a:1", None)).unwrap().len(), 1);
    assert_eq!(job.progress().counters["Job Counters"]["Data-local map tasks"], 2);
}

#[test]
fn four_failures_end_the_job_and_interruptions_do_not_count() {
    let mut job = job(1, 1);
    for number in 0..9 {
        assert_eq!((job.wanted_at(0), job.outcome()), (vec![map(0, number)], None));
        let end = if number < 5 {
            Exit::Interrupted("preempted".into())
        } else {
            Exit::Failed("exit 2".into())
        };
        job.observe(vec![Placement {
            name: map(0, number).name(),
            node: "b:1".into(),
            end: Some(end),
        }]);
    }
    assert_eq!(
        job.outcome(),
        Some(Err("map 0 of in:0+1 on b:1 has failed, on try 4 of 4: exit 2".into()))
    );
}

#[test]
fn a_lost_output_is_made_again_even_if_reducers_hold_all_the_room_and_is_counted_once() {
    let mut job = job(1, 1);
    job.wanted_at(0);
    job.succeed(map(0, 0), "a:1");
    job.wanted_at(1);
    for _ in 0..2 {
        job.on_report(Report {
            unfetchable: vec![(map(0, 0), "refused".into())],
            ..report(reduce(0, 0), "b:1", None)
        });
    }
    assert_eq!(job.wanted_at(2), [map(0, 1), reduce(0, 0)]);
    assert_eq!(job.requests()[0].avoid, ["a:1"]);
    assert_eq!(job.wanted_at(5), [map(0, 1)]);
    job.succeed(map(0, 1), "b:1");
    assert_eq!(job.wanted_at(6), [reduce(0, 1)]);
    assert_eq!(job.progress().counters["g"]["n"], 1);
    job.succeed(reduce(0, 1), "b:1");
    assert_eq!(job.outcome(), Some(Ok(())));
}

#[test]
fn the_engines_counters_include_the_tasks_that_run_and_a_jobs_own_do_not() {
    let mut job = job(2, 0);
    job.wanted_at(0);
    let mut on_report = |task, count, outcome| {
        let mut report = report(map(task, 0), "a:1", outcome);
        report.counters.insert(crate::task::FRAMEWORK_GROUP.into(), [("n".into(), count)].into());
        job.on_report(report);
        let counters = job.progress().counters;
        (counters[crate::task::FRAMEWORK_GROUP]["n"], counters.contains_key("g"))
    };
    assert_eq!([on_report(0, 5, None), on_report(1, 2, None)], [(5, false), (7, false)]);
    assert_eq!(on_report(0, 9, Some(Ok(()))), (11, true));
    assert_eq!(on_report(1, 4, Some(Err("it broke".into()))), (9, true));
}

#[test]
fn a_straggler_gets_one_speculative_attempt_elsewhere_and_the_slower_is_killed() {
    let mut job = job(2, 0);
    job.wanted_at(0);
    (0..2).for_each(|task| drop(job.on_report(report(map(task, 0), "a:1", None))));
    job.wanted_at(2);
    job.succeed(map(0, 0), "a:1");
    assert_eq!(job.wanted_at(4), [map(1, 0)]);
    assert_eq!(job.wanted_at(9), [map(1, 0), map(1, 1)]);
    assert_eq!(job.requests()[1].avoid, ["a:1"]);
    job.on_report(report(map(1, 1), "b:1", None));
    assert_eq!(job.wanted_at(60).len(), 2);
    job.succeed(map(1, 1), "b:1");
    assert_eq!(job.on_report(report(map(1, 0), "a:1", Some(Ok(())))), None);
    assert_eq!((job.outcome(), job.progress().counters["g"]["n"]), (Some(Ok(())), 2));
}

#[test]
fn a_task_that_does_nothing_times_out_and_one_that_has_not_started_does_not() {
    let mut job = job(2, 0);
    job.wanted_at(0);
    job.on_report(report(map(0, 0), "a:1", None));
    job.observe(vec![Placement { name: map(1, 0).name(), node: "a:1".into(), end: None }]);
    job.wanted_at(500);
    job.on_report(report(map(0, 0), "a:1", None));
    assert_eq!(job.wanted_at(601), [map(0, 1), map(1, 0)]);
}
