//! Whole jobs, from the command to its end, on the same input. Their outputs must be the same too.

use std::time::Instant;

use tenantry_tests::*;

use super::{Stacks, with_both_stacks};
use crate::report::Report;
use crate::samples::{Samples, rounds};

/// For both. The buffer has room for a block of records to sort.
pub const FLAGS: &str =
    "-D mapreduce.job.reduces=2 -D mapreduce.task.io.sort.mb=200 -D dfs.replication=1";
const SIZES: [(&str, u64); 2] = [("200 MB", 200_000_000), ("2 GB", 2_000_000_000)];
const ROUNDS: usize = 3;

/// One job, as the words after `tenantry job` and as Hadoop's class. Both go on with the same `options`.
struct Pair<'a> {
    ours: &'a str,
    class: &'a str,
    options: &'a [&'a str],
}

pub fn terasort(report: &mut Report) {
    with_both_stacks(&Hadoop::DAEMONS, |stacks| {
        for (size, bytes) in SIZES {
            // Records that are also lines, so that GNU sort can read them.
            stacks.load(&format!("base64 --wrap 99 < /dev/urandom | head -c {bytes}"));
            let pair = Pair {
                ours: "example terasort",
                class: "examples.terasort.TeraSort",
                options: &[],
            };
            let [ours, hadoops, reference] = rounds(ROUNDS, |_| {
                let [ours, hadoops] = stacks.time_both(&pair, "cat");
                let sort =
                    "LC_ALL=C sort --buffer-size 400M -T . -o sorted input; sync sorted; rm sorted";
                [ours, hadoops, seconds_of(&mut stacks.ours.sh(sort))]
            });
            println!("GNU sort of {size}: {reference:.1} s");
            report_speedup(report, &format!("TeraSort of {size}"), [ours, hadoops], 3.0);
        }
    });
}

pub fn word_count(report: &mut Report) {
    with_both_stacks(&Hadoop::DAEMONS, |stacks| {
        for (size, bytes) in SIZES {
            stacks.load(&text(bytes));
            let pair =
                Pair { ours: "example wordcount", class: "examples.WordCount", options: &[] };
            // Hadoop takes many minutes for each.
            let seconds = rounds(2, |_| stacks.time_both(&pair, "LC_ALL=C sort"));
            report_speedup(report, &format!("the words of {size}"), seconds, 3.0);
        }
    });
}

pub fn streaming(report: &mut Report) {
    with_both_stacks(&Hadoop::DAEMONS, |stacks| {
        stacks.load(&text(200_000_000));
        let options = ["-mapper", r"tr -cs a-z '\n'", "-reducer", "uniq -c"];
        let pair =
            Pair { ours: "streaming", class: "streaming.HadoopStreaming", options: &options };
        let seconds = rounds(ROUNDS, |_| stacks.time_both(&pair, "LC_ALL=C sort"));
        report_speedup(report, "a streaming count of 200 MB", seconds, 1.5);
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

    /// The seconds that each takes. `arrange` puts the lines of an output in a fixed order.
    fn time_both(&self, pair: &Pair, arrange: &str) -> [f64; 2] {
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
        seconds
    }
}
