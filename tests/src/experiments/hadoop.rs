//! The rename flood against Hadoop's own name node, and against ours.
//!
//! Both get the same clients, the same CPU and a journal in memory. Hadoop has its optimising
//! compiler, and a flood to warm it up.

use std::ops::Range;
use std::process::Command;

use super::Bound::{AtLeast, AtMost};
use super::actor::{Actor, Work};
use super::lab::{Lab, MASTER, NAME_NODE_CPU, Plan};
use super::stage::{Stage, Trial};
use super::victims::STATUS;
use super::{Control, Extent, Outcome, Panel, Run, slo};
use crate::{Process, Run as _, clients, words};

const PORT: u16 = 8021;
const FLOOD: Actor = Actor { workflow: "renamer", work: Work::Heavy(&["rename --clients 256"]) };
const TARGET_MILLISECONDS: f64 = 5.0;
/// In seconds.
const WARM_UP: usize = 40;
const QUIET: usize = 3;
const JUDGED: Range<usize> = 10..25;

pub fn run(extent: Extent) -> Outcome {
    let mut lab = Lab::start(Plan::default());
    let ours = std::mem::replace(&mut lab.name_node, format!("hdfs://{MASTER}:{PORT}"));
    let mut trials = Vec::new();
    for control in [Control::Hadoop, Control::FairCallQueue] {
        let _name_node = start_hadoop(&lab, control);
        play(Stage::set(&lab, control), WARM_UP);
        trials.push(play(Stage::set(&lab, control), JUDGED.end));
    }
    lab.name_node = ours;
    trials.push(play(Stage::set(&lab, Control::None), JUDGED.end));
    for _ in 0..extent.runs() {
        let mut stage = Stage::set(&lab, Control::Policy);
        stage.apply(&slo::policy(&[(STATUS, TARGET_MILLISECONDS)]));
        trials.push(play(stage, JUDGED.end));
    }
    Outcome {
        title: "A rename flood against Hadoop's name node, and against Tenantry's",
        panels: vec![
            Panel::logarithmic("the victim's p99, ms", None),
            Panel::linear("renames a second"),
        ],
        runs: trials.iter().map(|trial| judge(trial, &trials[1])).collect(),
    }
}

fn play(mut stage: Stage, seconds: usize) -> Trial {
    stage.enter(&STATUS);
    stage.play(QUIET);
    stage.enter(&FLOOD);
    stage.play(seconds - QUIET);
    stage.end()
}

fn start_hadoop(lab: &Lab, control: Control) -> Process {
    let folder = lab.memory.path().join(format!("hadoop-{}", control as u8));
    let mut settings = vec![
        format!("fs.defaultFS=hdfs://{MASTER}:{PORT}"),
        format!("dfs.namenode.http-address={MASTER}:9871"),
        format!("dfs.namenode.name.dir=file://{}", folder.display()),
        // It would start a process to look for the groups of each.
        format!(
            "hadoop.user.group.static.mapping.overrides={}=users;{}=users",
            STATUS.workflow, FLOOD.workflow
        ),
        format!("ipc.server.listen.queue.size=4096"),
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
            lab.hosts[0].network.enter()
        );
        let mut command = words("env", &launcher);
        let logging = std::path::absolute("clients").expect("the folder of the tests");
        command.arg(format!("-Djava.io.tmpdir={}", lab.memory.path().display()));
        command.args(["-cp", &format!("{}:{}/jars/*", logging.display(), clients().display())]);
        command.arg("org.apache.hadoop.hdfs.server.namenode.NameNode");
        command.args(settings.iter().map(|setting| format!("-D{setting}")));
        command
    };
    name_node().arg("-format").ok();
    let process = name_node().start();
    crate::eventually("Hadoop serves", || lab.tenantry("fs chmod 777 /").outcome().code == Some(0));
    process
}

/// The median of the seconds' p99 in milliseconds, and the renames in a second.
fn results(trial: &Trial) -> [f64; 2] {
    let mut latencies = latencies(trial)[JUDGED].to_vec();
    latencies.sort_by(f64::total_cmp);
    [latencies[latencies.len() / 2], trial.mean(&JUDGED, |moment| moment.of(&FLOOD).requests)]
}

fn latencies(trial: &Trial) -> Vec<f64> {
    trial.line(|moment| moment.of(&STATUS).p99.map_or(f64::INFINITY, |p99| 1e3 * p99))
}

fn judge(trial: &Trial, peer: &Trial) -> Run {
    let (mut run, [p99, renames], [peers_p99, peers_renames]) =
        (trial.run(), results(trial), results(peer));
    run.draw(0, STATUS.workflow, latencies(trial));
    run.draw(1, FLOOD.workflow, trial.line(|moment| moment.of(&FLOOD).requests));
    run.note("the victim's p99, ms", p99, None);
    run.note("renames a second", renames, None);
    run.note("p99, in % of FairCallQueue's", 100.0 * p99 / peers_p99, Some(AtMost(100.0)));
    run.note(
        "renames, in % of FairCallQueue's",
        100.0 * renames / peers_renames,
        Some(AtLeast(100.0)),
    );
    run
}
