//! The same streaming job here and on Hadoop, compared part file by part file.

use tenantry_tests::*;

const COUNT_WORDS: &str = "-mapper 'awk -f words.awk' -combiner 'awk -f sum.awk' -reducer 'awk -f sum.awk' -numReduceTasks 3";
const BY_FIELDS: &str = "-D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator";
const PARTITIONER: &str = "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner";

fn start() -> Jobs {
    let jobs = Jobs::start("--nodes 3");
    write(jobs.folder().join("words.awk"), r#"{ for (i = 1; i <= NF; i++) print $i "\t" 1 }"#);
    let sum = r#"BEGIN { FS = "\t" } NR > 1 && $1 "" != word { print word "\t" sum; sum = 0 }
        { word = $1 ""; sum += $2 } END { if (NR) print word "\t" sum }"#;
    write(jobs.folder().join("sum.awk"), sum);
    jobs
}

/// Runs a job on the local file or folder `input`, and returns the output that both have given.
#[track_caller]
fn compare(jobs: &Jobs, input: &str, settings: &str, options: &str) -> Parts {
    let (name, environment) = (format!("out-{:08x}", fastrand::u32(..)), "-cmdenv LC_ALL=C");
    jobs.sh(format!("tenantry fs put -f --block-size 4MiB {input} /")).ok();
    jobs.job(format!("streaming {settings} -files words.awk,sum.awk -input /{input} -output /{name} {options} {environment}"));

    let hadoop = java(
        "",
        jobs.folder(),
        "org.apache.hadoop.streaming.HadoopStreaming -D hadoop.tmp.dir=hadoop",
    );
    let own = "-D mapreduce.jobtracker.staging.root.dir=$PWD/staging -D mapreduce.client.completion.pollinterval=50";
    let mut command = jobs.sh(format!(
        "\"$0\" \"$@\" {own} {settings} -input {input} -output {name} {options} {environment}"
    ));
    command.arg(hadoop.get_program()).args(hadoop.get_args()).ok();

    let (ours, theirs) = (jobs.parts(&format!("/{name}")), parts_in(&jobs.folder().join(&name)));
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    for (name, part) in &ours {
        let mut lines =
            part.split(|byte| *byte == b'\n').zip(theirs[name].split(|byte| *byte == b'\n'));
        let first = lines.find(|(a, b)| a != b).map(|(a, b)| [a, b].map(String::from_utf8_lossy));
        assert!(*part == theirs[name], "{name} differs, first at {first:?}");
    }
    ours
}

fn lines(parts: &Parts) -> usize {
    parts.values().flatten().filter(|byte| **byte == b'\n').count()
}

fn unpack_gcide(jobs: &Jobs, filter: &str) {
    jobs.sh(format!("zcat \"$0\" | {filter} > gcide")).arg(clients().join("gcide.dict.dz")).ok();
}

#[test]
fn words_in_awkward_files_are_counted_as_on_hadoop() {
    let jobs = start();
    unpack_gcide(&jobs, "head -c 1500000");
    jobs.sh(r"mkdir in; gzip -c gcide > in/a.gz; sed 's/$/\r/' gcide > in/crlf; : > in/empty; echo hidden > in/_log
        printf '\357\273\277bom caf\303\251 \377\376\rcr\r\n\n\nno end' > in/odd").ok();
    assert!(lines(&compare(&jobs, "in", "-D mapreduce.task.io.sort.mb=1", COUNT_WORDS)) > 10_000);
}

#[test]
fn slow_offsets_as_keys_and_a_reducer_with_no_input_are_as_on_hadoop() {
    let jobs = start();
    jobs.sh("seq 300 > lines").ok();
    let identity = "-mapper org.apache.hadoop.mapred.lib.IdentityMapper -numReduceTasks 3";
    assert_eq!(lines(&compare(&jobs, "lines", "", identity)), 300);

    // There is one key, so two reducers get nothing.
    let count = "-mapper 'sed s/.*/key/' -reducer 'wc -l' -numReduceTasks 3";
    assert_eq!(lines(&compare(&jobs, "lines", "", count)), 1);
}

#[test]
fn slow_fields_partition_and_sort_as_on_hadoop() {
    let (jobs, mut random) = (start(), fastrand::Rng::with_seed(6));
    let row = |at| {
        let name = ["é", "a", "ab", "B", "zz"][random.usize(..5)];
        format!("{name}.{}.{}.{at}.the.rest\n", random.u8(..3), random.i32(-150..150))
    };
    write(jobs.folder().join("table"), (0..5000).map(row).collect::<String>());
    let settings = format!(
        "{BY_FIELDS} -D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=4 -D map.output.key.field.separator=. \
         -D mapreduce.partition.keypartitioner.options=-k1,2 -D 'mapreduce.partition.keycomparator.options=-k1.1,1.1r -k3,3nr -k4n'"
    );
    let parts = compare(
        &jobs,
        "table",
        &settings,
        &format!("-mapper cat -reducer cat {PARTITIONER} -numReduceTasks 4"),
    );
    assert_eq!(lines(&parts), 5000);
    assert_eq!(
        lines(&compare(
            &jobs,
            "table",
            "-D mapreduce.job.maps=1",
            "-mapper 'cut -d. -f3' -reducer NONE"
        )),
        5000
    );
}

#[test]
fn slow_word_count_on_gcide() {
    let jobs = start();
    unpack_gcide(&jobs, "cat");
    let parts = compare(&jobs, "gcide", "", COUNT_WORDS);
    assert!(lines(&parts) > 600_000);
    jobs.job("example wordcount -input /gcide -output /typed -numReduceTasks 3");
    assert!(jobs.parts("/typed") == parts, "the typed word count differs");
}

#[test]
fn slow_secondary_sort_on_the_flights() {
    let jobs = start();
    python(jobs.folder(), "flights_table.py", "flights.csv").ok();
    // For each carrier, its flights by falling delay. The row's number makes the order total.
    let settings = format!(
        "{BY_FIELDS} -D stream.num.map.output.key.fields=3 -D mapreduce.partition.keypartitioner.options=-k1,1 \
         -D 'mapreduce.partition.keycomparator.options=-k1,1 -k2,2nr -k3,3n'"
    );
    let mapper = r#"-mapper "awk -F, -v OFS=\t '/^[0-9]/ { print \$11, \$7, \$1, \$14, \$15 }'""#;
    let parts = compare(
        &jobs,
        "flights.csv",
        &settings,
        &format!("{mapper} -reducer cat {PARTITIONER} -numReduceTasks 4"),
    );
    assert_eq!(lines(&parts), 336_776);
}

#[test]
fn slow_a_job_runs_against_a_real_hdfs() {
    let jobs = start();
    let _hdfs = java("", jobs.folder(), "RealHdfs hdfs url").start();
    eventually("HDFS runs", || jobs.folder().join("url").exists());
    let hdfs = read(jobs.folder().join("url"));
    unpack_gcide(&jobs, "head -c 2500000");
    let outputs = [jobs.url("hdfs"), hdfs].map(|url| {
        jobs.sh(format!("tenantry fs --name-node {url} put --block-size 1MiB gcide /")).ok();
        jobs.job(format!(
            "streaming -files words.awk,sum.awk -input '{url}/gc*' -output {url}/out {COUNT_WORDS}"
        ));
        assert_eq!(jobs.sh(format!("tenantry fs --name-node {url} ls /")).ok().lines().count(), 3);
        jobs.parts(&format!("--name-node {url} /out"))
    });
    assert!(outputs[0] == outputs[1] && lines(&outputs[0]) > 10_000);
}
