//! The typed API, the examples, and what streaming commands can count on.

use tenantry_tests::*;

fn text(parts: &Parts) -> String {
    String::from_utf8(parts.values().flatten().copied().collect()).unwrap()
}

#[test]
fn terasort_validates_beside_its_data_and_the_validation_can_fail() {
    let jobs = Jobs::start("--nodes 3");
    let [_, sort, _] =
        jobs.terasort(200_000, 12, "-numReduceTasks 3 -D io.sort.mb=1 -D io.sort.factor=3");
    assert_eq!(counter(&sort, "Map-Reduce Framework", "Reduce output records"), 200_000);
    assert!(counter(&sort, "Map-Reduce Framework", "Map spills") >= 24, "{sort:#}");
    assert!(counter(&sort, "Job Counters", "Data-local map tasks") >= 11, "{sort:#}");
    for part in jobs.parts("/200000/sorted").values().skip(1) {
        assert_near("a part's size", part.len() as f64, 20e6 / 3.0, 0.1);
    }
    let unsorted =
        jobs.sh("tenantry job example teravalidate -input /200000/random -output /no").outcome();
    assert!(unsorted.code == Some(1) && unsorted.stderr.contains("comes after"), "{unsorted:?}");
}

#[test]
fn a_job_of_ones_own_and_the_examples_run_and_a_small_one_needs_one_container() {
    let jobs = Jobs::start("--nodes 2");
    jobs.sh(r"printf 'b\t10\na\t-1\r\n\nb\t9\na\t-20\n' | tenantry fs put - /numbers").ok();
    let program = std::path::Path::new(&binary()).with_file_name("examples/longest-line");
    let id = jobs.sh("\"$0\" -w own -input /numbers -output /longest").arg(program).ok();
    assert_eq!(text(&jobs.parts("/longest")), format!("{}/numbers\t5\n", jobs.url("hdfs")));
    assert_eq!(jobs.status(id.trim())["workflow"], format!("own/{}", id.trim()));
    let logs = jobs.sh("ls \"$TENANTRY_DIR\"/node-manager-*/logs/* | grep stdout").ok();
    assert!(logs.lines().count() == 1 && logs.contains("master"), "{logs}");

    let id = jobs.job("example secondarysort -input /numbers -output /sorted");
    assert_eq!(text(&jobs.parts("/sorted")), "a\t-20\na\t-1\nb\t9\nb\t10\n");
    assert_eq!(counter(&jobs.status(&id), "Secondary sort", "Names"), 2);
    jobs.job("example grep -D 'pattern=[ab]|-' -input /numbers -output /found");
    assert_eq!(text(&jobs.parts("/found")), "-\t2\na\t2\nb\t2\n");
}

#[test]
fn a_command_has_its_files_and_settings_and_its_counts_are_kept() {
    let jobs = Jobs::start("--nodes 1");
    let script = r#"#!/bin/sh
        echo "reporter:counter:Mine,Maps,1" >&2; echo "a remark" >&2
        echo "${mapreduce_map_input_file##*/} $my_setting $GREETING $(cat tools/inside other)""#;
    write(jobs.folder().join("show"), script);
    jobs.sh("echo packed > inside; tar czf a.tgz inside; echo stored | tenantry fs put - /f; tenantry fs mkdir -p /in/x /in/y
        for name in x/1 y/2 y/3; do echo line | tenantry fs put - /in/$name; done").ok();
    let id = jobs.job(
        "streaming -D my.setting=on -cmdenv GREETING=hi -file $PWD/show inside -archives a.tgz#tools -files hdfs:///f#other \
         -input '/in/{x,z}/*,/in/y/2' -output /out -mapper $PWD/show -D mapred.output.compress=true \
         -D mapred.output.compression.codec=org.apache.hadoop.io.compress.GzipCodec",
    );
    let output = jobs.sh("tenantry fs cat /out/part-00000.gz | zcat").ok();
    assert_eq!(output, "1 on hi packed\t\n2 on hi packed\t\nstored\t\nstored\t\n");
    assert_eq!(counter(&jobs.status(&id), "Mine", "Maps"), 2);
    assert_eq!(jobs.job(format!("logs {id}")).matches("a remark").count(), 2);
}

#[test]
fn settings_give_the_variables_the_cached_files_and_the_mode_of_the_output() {
    let jobs = Jobs::start("--nodes 1");
    jobs.sh("for name in log log.1 log.2 table; do echo $name | tenantry fs put - /$name; done")
        .ok();
    write(jobs.folder().join("map.sh"), "echo $(cat - lookup) $A $B $C");
    jobs.job(
        "streaming -D fs.permissions.umask-mode=077 -D 'mapreduce.map.env=A=1,B=$A:2,C=4' -cmdenv C=3 -D mapred.cache.files=/table#lookup \
         -D mapreduce.job.maps=1 -file map.sh -mapper 'sh map.sh' -input '/log{,.1}' -output /private/out",
    );
    assert_eq!(text(&jobs.parts("/private/out")), "log table 1 1:2 3\t\nlog.1 table 1 1:2 3\t\n");
    let listing = jobs.sh("tenantry hadoop fs -ls -R /private").ok();
    let modes = Vec::from_iter(listing.lines().map(|line| &line[..10]));
    assert_eq!(modes, ["drwx------", "-rw-------", "-rw-------"], "{listing}");
}

#[test]
fn the_files_of_the_attempt_that_succeeds_join_the_output() {
    let jobs = Jobs::start("--nodes 1");
    jobs.sh("seq 10 | tenantry fs put - /in").ok();
    let script = "try=${mapreduce_task_attempt_id##*_}
        tenantry hadoop fs -put - $mapreduce_task_output_dir/try-$try; [ $try = 1 ]";
    write(jobs.folder().join("reduce.sh"), script);
    jobs.job("streaming -file reduce.sh -reducer 'sh reduce.sh' -input /in -output /out");
    let names = jobs.sh("tenantry hadoop fs -ls -C /out").ok();
    assert_eq!(names, "/out/_SUCCESS\n/out/part-00000\n/out/try-1\n");
    assert_eq!(jobs.tenantry("fs cat /out/try-1").ok().lines().count(), 10);
}

#[test]
fn slow_a_straggler_is_overtaken_by_its_backup() {
    let jobs = Jobs::start("--nodes 2");
    jobs.sh("seq 1000 | tenantry fs put - /in").ok();
    let mapper = "sh -c 'case $mapreduce_task_attempt_id in *m_000001_0) sleep 600;; esac; cat'";
    let id = jobs.sh("tenantry job streaming --detach -input /in -output /out -D mapred.map.tasks=12 -mapper \"$0\"").arg(mapper).ok();
    assert_eq!(counter(&jobs.await_success(id.trim()), "Job Counters", "Speculative map tasks"), 1);
    assert_eq!(text(&jobs.parts("/out")).lines().count(), 1000);
}
