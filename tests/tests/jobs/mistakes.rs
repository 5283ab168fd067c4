//! A job that cannot work says why, and leaves nothing in the store.

use tenantry_tests::*;

#[track_caller]
fn assert_refused(jobs: &Jobs, arguments: &str, code: i32, reasons: &[&str]) {
    let outcome = jobs.sh(format!("tenantry job {arguments}")).outcome();
    let last_error = outcome.stderr.rsplit("error: ").next().unwrap();
    assert!(
        outcome.code == Some(code) && reasons.iter().all(|it| last_error.contains(it)),
        "{arguments}: {outcome:?}"
    );
    assert_eq!(
        jobs.tenantry("fs ls -R /").ok().lines().count(),
        3,
        "{arguments} has left something"
    );
}

#[test]
fn each_mistake_is_named_and_leaves_no_output() {
    let jobs = Jobs::start("--nodes 2");
    jobs.sh("seq 1000 | tenantry fs put - /in; echo not gzip | tenantry fs put - /bad.gz").ok();
    assert_refused(&jobs, "streaming -input /in -output /bad.gz", 1, &["/bad.gz already exists"]);
    assert_refused(
        &jobs,
        "streaming -input /in,/nope* -output /out",
        1,
        &["/nope* does not exist"],
    );
    assert_refused(&jobs, "streaming -output /out", 1, &["-input"]);
    assert_refused(&jobs, "streaming -input /bad.gz -output /out", 1, &["/bad.gz:0+9"]);
    for (options, code, reasons) in [
        ("-file nope.py", 1, &["nope.py", "No such file"][..]),
        ("-mapper nope.py", 1, &["cannot start the mapper nope.py"]),
        ("-D stream.map.output=typedbytes", 1, &["stream.map.output is not supported"]),
        ("-D mapred.max.map.failures.percent=5", 1, &["map.failures.maxpercent is not supported"]),
        ("-D fs.permissions.umask-mode=9", 1, &["write fs.permissions.umask-mode like 077"]),
        ("-D mapred.cache.files=/nope", 1, &["there is no file", "/nope"]),
        ("-D fs.defaultFS=file:///", 1, &["fs.defaultFS can only be hdfs://"]),
        ("-cmdenv 'a;b=c'", 1, &["cannot name a variable"]),
        ("-reducer aggregate", 1, &["Java class"]),
        ("-D mapreduce.job.reduces=some", 1, &["mapreduce.job.reduces"]),
        ("-D mapreduce.map.memory.mb=999999999 -numReduceTasks 2", 1, &["no node has"]),
        ("--queue nope", 1, &["no queue \"nope\"", "default"]),
        ("-libjars a.jar", 2, &["libjars"]),
        (
            "-mapper 'sleep 60' -D mapred.task.timeout=500 -D mapred.map.max.attempts=1",
            1,
            &["mapreduce.task.timeout"],
        ),
    ] {
        assert_refused(
            &jobs,
            &format!("streaming -input /in -output /out {options}"),
            code,
            reasons,
        );
    }

    // The first map succeeds, and so has a part to commit.
    write(
        jobs.folder().join("fail.sh"),
        r"cat; [ $mapreduce_task_partition = 0 ] || { printf 'bad \033[2J row\n' >&2; exit 2; }",
    );
    let failing = "streaming -input /in -output /out -file fail.sh -mapper 'sh fail.sh' -reducer NONE -D mapreduce.job.ubertask.enable=false";
    assert_refused(
        &jobs,
        failing,
        1,
        &[
            "map 1 of",
            "/in:1946+1947 on 127.0.1.",
            "try 4 of 4",
            "exited with 2",
            "\nbad \\u{1b}[2J row",
        ],
    );
    assert_refused(&jobs, "run -n 2 -- sh -c 'echo why >&2; exit 3'", 1, &["exited with 3", "why"]);
    assert_refused(&jobs, "status job_1_0001", 1, &["no application"]);
}

#[test]
fn a_killed_job_leaves_nothing() {
    let jobs = Jobs::start("--nodes 1");
    jobs.sh("seq 1000 | tenantry fs put - /in").ok();
    let id =
        jobs.job("streaming --detach -input /in -output /out -mapper 'sleep 600' -reducer NONE");
    let process = jobs.await_process("master");
    eventually("it writes", || jobs.tenantry("fs ls -R /").ok().contains("drafts/"));
    assert_eq!(jobs.tenantry(&format!("job kill {id} --json")).json()["state"], "killed");
    assert!(!is_alive(process) && jobs.containers("").is_empty());
    assert_eq!(jobs.tenantry("fs ls -R /").ok().lines().count(), 2);
    eventually("its folder is gone", || {
        !jobs.sh("ls \"$TENANTRY_DIR\"/node-manager-1/work/").ok().contains("application")
    });
}
