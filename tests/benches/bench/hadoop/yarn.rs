//! Unchanged Java applications, with the same clients and jars on both schedulers.

use std::process::Command;

use tenantry_tests::*;

use super::jobs::{FLAGS, report_speedup, seconds_of};
use super::{Stacks, with_both_stacks};
use crate::report::Report;
use crate::samples::rounds;
use crate::size::scaled;

const ROUNDS: usize = 5;
/// Of 100 bytes each.
const SORTED_ROWS: u32 = 5_000_000;
const SPARK_ROWS: u32 = 50_000_000;
/// The first half warms the JVMs.
const STARTS: usize = 200;

pub fn run(report: &mut Report) {
    with_both_stacks(&Hadoop::DAEMONS, |stacks| {
        let clients =
            [JavaClients::of(&stacks.ours), JavaClients::install(stacks.hadoop.conf(), "")];
        let clients = clients.map(JavaClients::with_spark);
        container_starts(report, &clients);

        let (sorted_rows, spark_rows) = (scaled(SORTED_ROWS), scaled(SPARK_ROWS));
        for side in &clients {
            side.example(&format!("teragen {sorted_rows} /input")).ok();
        }
        let sort = format!(
            "terasort {FLAGS} -D mapreduce.job.reduce.slowstart.completedmaps=1 /input /output"
        );
        let seconds = rounds(ROUNDS, |round| {
            time_both(stacks, round, "part*", |side| clients[side].example(&sort))
        });
        let what = format!("TeraSort in Java, of {} MB", sorted_rows / 10_000);
        report_speedup(report, &what, seconds, 1.0);

        let query = |side: usize| {
            let jars = clients[side].local_spark_jars();
            clients[side].spark_submit(&format!(
                "--deploy-mode cluster --num-executors 1 --executor-cores 2 {jars} \
                 --conf spark.yarn.report.interval=100ms spark_parquet.py /output {spark_rows}"
            ))
        };
        let seconds = rounds(ROUNDS, |round| time_both(stacks, round, "sums/part*", query));
        report_speedup(report, &format!("a Spark query of {spark_rows} rows"), seconds, 1.0);
        memory(report, stacks);
    });
}

fn container_starts(report: &mut Report, clients: &[JavaClients; 2]) {
    let [ours, hadoops] = clients.each_ref().map(|side| {
        sh("mkdir -m 777 open").current_dir(side.folder()).ok();
        let lines =
            side.class(&format!("ContainerStarts {}/open {STARTS}", side.folder().display())).ok();
        [0, 1].map(|column| {
            let figure = |line: &str| line.split(' ').nth(column)?.parse().ok();
            1e3 * median(&Vec::from_iter(lines.lines().skip(STARTS / 2).filter_map(figure)))
        })
    });
    for (at, since) in ["its request", "the call to its node"].into_iter().enumerate() {
        println!(
            "a container runs {:.1} ms after {since}, and on Hadoop {:.1}",
            ours[at], hadoops[at]
        );
        report.at_most("  time, over Hadoop's", ours[at] / hadoops[at], 0.5, "x");
    }
}

/// The sides take turns to go first. These `files` of their outputs must be the same.
fn time_both(
    stacks: &Stacks,
    round: usize,
    files: &str,
    job: impl Fn(usize) -> Command,
) -> [f64; 2] {
    let (mut seconds, mut outputs) = ([0.0; 2], Vec::new());
    for side in [round % 2, 1 - round % 2] {
        seconds[side] = seconds_of(&mut job(side));
        outputs.push(stacks.take_output(&stacks.name_nodes()[side], &format!("cat out/{files}")));
        // MapReduce's master lingers for five seconds.
        std::thread::sleep(std::time::Duration::from_secs(6));
    }
    assert_eq!(outputs[0], outputs[1], "the outputs differ");
    seconds
}

/// Ours include the agent and the controller, for which Hadoop has no counterpart.
fn memory(report: &mut Report, stacks: &Stacks) {
    let ours = Hadoop::DAEMONS.into_iter().chain(["agent", "controller"]);
    let ours: f64 = ours.flat_map(|daemon| stacks.ours.pids(daemon)).map(resident_bytes_of).sum();
    let hadoops = Hadoop::DAEMONS.map(|daemon| resident_bytes_of(stacks.hadoop.id(daemon)));
    let hadoops: f64 = hadoops.into_iter().sum();
    println!("the daemons have {:.0} MiB, and Hadoop's {:.0}", ours / MIB, hadoops / MIB);
    report.at_most("  resident memory, over Hadoop's", ours / hadoops, 0.2, "x");
}
