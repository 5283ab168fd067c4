//! The rename flood against Hadoop's own name node, and against ours.
//!
//! Both get the same clients, the same CPU and a journal in memory. Hadoop has its optimising
//! compiler, and a flood to warm it up. The machine's speed drifts, so their runs alternate.

use std::ops::Range;
use std::process::Command;

use super::Bound::{AtLeast, AtMost};
use super::slo_figures::STATUS;
use super::testbed::{MASTER, NAME_NODE_CPU, Testbed, TestbedConfig};
use super::trial::{Trial, TrialRunner};
use super::workload::{Work, Workload};
use super::{Control, Extent, Outcome, Panel, Run, slo};
use crate::clients::sources;
use crate::{Process, Run as _, clients, median, words};

const PORT: u16 = 8021;
const FLOOD: Workload =
    Workload { workflow: "renamer", work: Work::Heavy(&["rename --clients 256"]) };
const TARGET_MILLISECONDS: f64 = 50.0;
/// In seconds.
const WARM_UP: usize = 60;
const QUIET: usize = 3;
const JUDGED: Range<usize> = 8..25;

pub fn run(extent: Extent) -> Outcome {
    let mut testbed =
        Testbed::start(TestbedConfig { has_fair_queue: true, ..TestbedConfig::default() });
    let (ours, hadoop) = (testbed.name_node.clone(), format!("hdfs://{MASTER}:{PORT}"));
    let free = run_trial(TrialRunner::new(&testbed, Control::None), JUDGED.end);
    testbed.name_node.clone_from(&hadoop);
    let plain = {
        let _name_node = start_hadoop(&testbed, Control::Hadoop);
        run_trial(TrialRunner::new(&testbed, Control::Hadoop), JUDGED.end)
    };
    let _name_node = start_hadoop(&testbed, Control::FairCallQueue);
    let pair = |_| {
        testbed.name_node.clone_from(&hadoop);
        let peer = run_trial(TrialRunner::new(&testbed, Control::FairCallQueue), JUDGED.end);
        testbed.name_node.clone_from(&ours);
        let mut runner = TrialRunner::new(&testbed, Control::Policy);
        runner.apply(&slo::policy(&[(STATUS, TARGET_MILLISECONDS)]));
        (peer, run_trial(runner, JUDGED.end))
    };
    let pairs: Vec<_> = (0..extent.runs()).map(pair).collect();
    let mut runs = vec![evaluate(&plain, None)];
    runs.extend(pairs.iter().map(|(peer, _)| evaluate(peer, None)));
    runs.push(evaluate(&free, None));
    runs.extend(pairs.iter().map(|(peer, trial)| evaluate(trial, Some(peer))));
    Outcome {
        title: "A rename flood against Hadoop's name node, and against Tenantry's",
        panels: vec![
            Panel::logarithmic("the victim's p99, ms", None),
            Panel::linear("1,000 renames a second"),
        ],
        runs,
    }
}

fn run_trial(mut runner: TrialRunner, seconds: usize) -> Trial {
    runner.start(&STATUS);
    runner.run_for(QUIET);
    runner.start(&FLOOD);
    runner.run_for(seconds - QUIET);
    runner.end()
}

fn start_hadoop(testbed: &Testbed, control: Control) -> Process {
    let folder = testbed.memory.path().join(format!("hadoop-{}", control as u8));
    let mut settings = vec![
        format!("fs.defaultFS=hdfs://{MASTER}:{PORT}"),
        format!("dfs.namenode.http-address={MASTER}:9871"),
        format!("dfs.namenode.name.dir=file://{}", folder.display()),
        // It would start a process to look for the groups of each.
        format!(
            "hadoop.user.group.static.mapping.overrides={}=users;{}=users",
            STATUS.workflow, FLOOD.workflow
        ),
        "ipc.server.listen.queue.size=4096".into(),
    ];
    if control == Control::FairCallQueue {
        let classes = [
            ("callqueue", "FairCallQueue"),
            ("scheduler", "DecayRpcScheduler"),
            ("cost-provider", "WeightedTimeCostProvider"),
        ];
        settings.extend(
            classes.map(|(role, class)| {
                format!("ipc.{PORT}.{role}.impl=org.apache.hadoop.ipc.{class}")
            }),
        );
    }
    let name_node = || -> Command {
        let launcher = format!(
            "{} {NAME_NODE_CPU} java -Xms2g -Xmx2g -XX:-UsePerfData",
            testbed.hosts[0].network.enter()
        );
        let mut command = words("env", &launcher);
        command.arg(format!("-Djava.io.tmpdir={}", testbed.memory.path().display()));
        command.args(["-cp", &format!("{}:{}/jars/*", sources().display(), clients().display())]);
        command.arg("org.apache.hadoop.hdfs.server.namenode.NameNode");
        command.args(settings.iter().map(|setting| format!("-D{setting}")));
        command
    };
    name_node().arg("-format").ok();
    let process = name_node().start();
    crate::eventually("Hadoop serves", || testbed.tenantry("fs chmod 777 /").succeeds());
    run_trial(TrialRunner::new(testbed, control), WARM_UP);
    process
}

/// The median of the seconds' p99 in milliseconds, and the renames in a second.
fn results(trial: &Trial) -> [f64; 2] {
    [median(&latencies(trial)[JUDGED]), trial.mean(&JUDGED, |sample| sample.of(&FLOOD).requests)]
}

fn latencies(trial: &Trial) -> Vec<f64> {
    trial.line(|sample| sample.of(&STATUS).p99.map_or(f64::INFINITY, |p99| 1e3 * p99))
}

fn evaluate(trial: &Trial, peer: Option<&Trial>) -> Run {
    let (mut run, [p99, renames]) = (trial.run(), results(trial));
    run.draw(0, STATUS.workflow, latencies(trial));
    run.draw(1, FLOOD.workflow, trial.line(|sample| sample.of(&FLOOD).requests / 1e3));
    run.record("the victim's p99, ms", p99, None);
    run.record("renames a second", renames, None);
    for (core, name) in ["the name node's", "the clients'"].into_iter().enumerate() {
        let busy = 1.0 - trial.mean(&JUDGED, |sample| sample.idle[core]);
        run.record(format!("{name} core is busy, %"), 100.0 * busy, None);
    }
    let throttled = trial.line(|sample| sample.throttles(&FLOOD).into());
    run.record("seconds throttled", throttled.iter().sum(), None);
    if let Some([peers_p99, peers_renames]) = peer.map(results) {
        run.record("p99, in % of FairCallQueue's", 100.0 * p99 / peers_p99, Some(AtMost(100.0)));
        let kept = 100.0 * renames / peers_renames;
        run.record("renames, in % of FairCallQueue's", kept, Some(AtLeast(100.0)));
    }
    run
}
