//! Whole jobs, from the command to its end, on the same input. Their outputs must be the same too.

use std::time::Instant;

use tenantry_tests::*;

use super::{Stacks, with_both_stacks};
use crate::report::Report;
use crate::samples::{Samples, rounds};
use crate::size::scaled;

/// For both. The buffer has room for a block of records to sort.
pub const FLAGS: &str =
    "-D mapreduce.job.reduces=2 -D mapreduce.task.io.sort.mb=200 -D dfs.replication=1";
const SIZES: [(&str, u64); 2] = [("200 MB", 200_000_000), ("2 GB", 2_000_000_000)];
/// Spark gets its best case: both cores, in one process, and with no YARN to start it.
const SPARK_FLAGS: &str = "--master local[2] --driver-memory 2g --conf spark.ui.enabled=false \
    --conf spark.sql.shuffle.partitions=2 --conf spark.hadoop.dfs.replication=1";

/// One job, as the words after `tenantry job` and as Hadoop's class. Both go on with the same `options`.
struct Pair<'a> {
    ours: &'a str,
    class: &'a str,
    options: &'a [&'a str],
}

/// Hadoop takes many minutes for each.
fn round_count() -> usize {
    std::env::var("TENANTRY_TEST_ROUNDS").map_or(3, |count| count.parse().expect("a number"))
}

pub fn terasort(report: &mut Report) {
    // Records that are also lines, so that Spark can read them as text.
    let input = |bytes| format!("base64 --wrap 99 < /dev/urandom | head -c {bytes}");
    let pair = Pair { ours: "example terasort", class: "examples.terasort.TeraSort", options: &[] };
    beside_hadoop_and_spark(report, &pair, "sort", input, "cat");
}

pub fn word_count(report: &mut Report) {
    let pair = Pair { ours: "example wordcount", class: "examples.WordCount", options: &[] };
    beside_hadoop_and_spark(report, &pair, "count", text, "LC_ALL=C sort");
}

/// `input` is a script that prints so many bytes, and `job` is one of `spark_peer.py`.
fn beside_hadoop_and_spark(
    report: &mut Report,
    pair: &Pair,
    job: &str,
    input: impl Fn(u64) -> String + Send,
    arrange: &str,
) {
    with_both_stacks(&Hadoop::DAEMONS, move |stacks| {
        let spark = JavaClients::install(stacks.hadoop.conf(), "").with_spark();
        for (size, bytes) in SIZES {
            stacks.load(&input(bytes));
            let [ours, hadoops, sparks] = rounds(round_count(), |_| {
                let ([ours, hadoops], output) = stacks.time_both(pair, arrange);
                let script = format!("{SPARK_FLAGS} spark_peer.py {job} /input /output");
                let sparks = seconds_of(&mut spark.spark_submit(&script));
                let listing = format!("cat out/part* | {arrange}");
                assert_eq!(stacks.take_output(Hadoop::NAME_NODE, &listing), output, "Spark's");
                [ours, hadoops, sparks]
            });
            let over_sparks = sparks.over(&ours);
            report_speedup(report, &format!("a {job} of {size}"), [ours, hadoops], 10.0);
            println!("  Spark takes {sparks:.1} s");
            report.median_at_least("  speed, over Spark's", &over_sparks, 1.0, "x");
        }
    });
}

pub fn streaming(report: &mut Report) {
    with_both_stacks(&Hadoop::DAEMONS, |stacks| {
        let megabytes = scaled(200_u64);
        stacks.load(&text(megabytes * 1_000_000));
        let options = ["-mapper", r"tr -cs a-z '\n'", "-reducer", "uniq -c"];
        let pair =
            Pair { ours: "streaming", class: "streaming.HadoopStreaming", options: &options };
        let seconds = rounds(round_count(), |_| stacks.time_both(&pair, "LC_ALL=C sort").0);
        report_speedup(report, &format!("a streaming count of {megabytes} MB"), seconds, 1.5);
    });
}

/// A dictionary over and over, without the few bytes that Java would not take for UTF-8.
fn text(bytes: u64) -> String {
    let words = format!("zcat {}/gcide.dict.dz | tr -cd '\\n -~' > words", clients().display());
    format!("{words}; while cat words; do :; done | head -c {bytes}")
}

pub fn seconds_of(command: &mut std::process::Command) -> f64 {
    let began = Instant::now();
    command.ok();
    began.elapsed().as_secs_f64()
}

pub fn report_speedup(report: &mut Report, what: &str, [ours, hadoops]: [Samples; 2], least: f64) {
    println!("{what}: {ours:.1} s, and Hadoop's {hadoops:.1}");
    report.median_at_least("  speed, over Hadoop's", &hadoops.over(&ours), least, "x");
}

impl Stacks {
    /// What the script prints becomes `/input` in both stores, and the local file `input`.
    fn load(&self, script: &str) {
        self.ours.sh(format!("({script}) > input")).ok();
        for name_node in self.name_nodes() {
            self.ours
                .sh(format!(
                    "tenantry fs --name-node {name_node} put -f --replication 1 input /input"
                ))
                .ok();
        }
    }

    /// Moves `/output` to the local folder `out`, and returns a checksum of what `listing` prints.
    pub fn take_output(&self, name_node: &str, listing: &str) -> String {
        let fs = format!("tenantry fs --name-node {name_node}");
        let script =
            format!("{fs} get /output out; {fs} rm -r /output; {listing} | cksum; rm -r out");
        let checksum = self.ours.sh(script).ok();
        assert!(!checksum.ends_with(" 0\n"), "the output is empty");
        checksum
    }

    /// The seconds that each takes, and their outputs' checksum. `arrange` puts the lines of an output in a fixed order.
    fn time_both(&self, pair: &Pair, arrange: &str) -> ([f64; 2], String) {
        let Pair { ours, class, options } = pair;
        let named = "-input /input -output /output";
        let paths = if options.is_empty() { "/input /output" } else { named };
        let commands = [
            self.ours.tenantry(&format!("job {ours} {FLAGS} {named}")),
            self.hadoop.java(&format!("org.apache.hadoop.{class} {FLAGS} {paths}")),
        ];
        let seconds = commands.map(|mut command| seconds_of(command.args(*options)));
        let listing = format!("cat out/part* | {arrange}");
        let [ours, hadoops] = self.name_nodes().map(|it| self.take_output(&it, &listing));
        assert_eq!(ours, hadoops, "the outputs differ");
        (seconds, ours)
    }
}
