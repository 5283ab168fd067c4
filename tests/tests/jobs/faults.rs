//! SIGKILL in the middle of a job changes nothing of its output.

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

/// Its keys repeat, so the order of their values is compared too. While the file `hold` exists, the
/// last map waits, and with it the reducers.
fn submit(jobs: &Jobs, output: &str, flags: &str) -> String {
    let hold = jobs.folder().join("hold");
    let wait = format!(
        "while [ $mapreduce_task_partition = 5 -a -e {} ]; do sleep 0.1; done",
        hold.display()
    );
    write(jobs.folder().join("map.sh"), wait + r#"; awk '{ print $1 % 97 "\t" $1 }'"#);
    jobs.job(format!(
        "streaming --detach -input /in -output {output} -file map.sh -mapper 'sh map.sh' -reducer cat -numReduceTasks 2 \
         -D mapred.map.tasks=6 -D mapreduce.map.speculative=false {flags}"
    ))
}

/// Runs the job once undisturbed and once with a `fault`, which comes when five maps are done.
fn survive(jobs: &Jobs, name: &str, flags: &str, fault: impl FnOnce(&str)) -> Value {
    if !jobs.tenantry("fs ls /baseline").succeeds() {
        jobs.sh("seq 100 30099 | tenantry fs put - /in").ok();
        jobs.await_success(&submit(jobs, "/baseline", ""));
    }
    write(jobs.folder().join("hold"), "");
    let id = submit(jobs, &format!("/{name}"), flags);
    eventually("five maps are done", || {
        let status = jobs.status(&id);
        counter(&status, "Map-Reduce Framework", "Map spills") == 5
            && status["progress"]["stages"]["map"] != 1.0
    });
    fault(&id);
    std::fs::remove_file(jobs.folder().join("hold")).unwrap();
    let status = jobs.await_success(&id);
    let (baseline, after) = (jobs.parts("/baseline"), jobs.parts(&format!("/{name}")));
    assert!(
        after == baseline && baseline.values().map(Vec::len).sum::<usize>() > 150_000,
        "the output differs"
    );
    assert_eq!(counter(&status, "Map-Reduce Framework", "Map input records"), 30_000);
    assert!(!jobs.tenantry("fs ls /").ok().contains(".job_") && jobs.containers("").is_empty());
    status
}

#[test]
fn a_job_outlives_its_tasks_its_master_and_the_resource_manager() {
    let jobs = Jobs::start("--nodes 3");
    let status = survive(&jobs, "tasks", "", |_| {
        ["r_000001", "m_000005"]
            .into_iter()
            .for_each(|task| signal(jobs.await_process(task), Signal::KILL));
    });
    assert_eq!(
        ["map", "reduce"].map(|kind| counter(
            &status,
            "Job Counters",
            &format!("Failed {kind} tasks")
        )),
        [1, 1]
    );

    let status =
        survive(&jobs, "master", "", |_| signal(jobs.await_process("master"), Signal::KILL));
    assert!(status["attempts"][0]["failure"].as_str().unwrap().contains("signal 9"), "{status:#}");

    let status = survive(&jobs, "resource-manager", "", |_| {
        signal(jobs.pids("resource-manager")[0], Signal::KILL)
    });
    assert_eq!(status["attempts"].as_array().unwrap().len(), 1);
    assert_eq!(counter(&status, "Job Counters", "Launched map tasks"), 6);
}

#[test]
fn slow_a_job_outlives_a_node_manager_with_its_map_output_and_nothing_of_that_node_stays() {
    let jobs = Jobs::start("--nodes 3");
    let status =
        survive(&jobs, "node", "-D mapreduce.job.reduce.slowstart.completedmaps=1", |id| {
            let master = jobs.status(id)["attempts"][0]["node"].as_str().unwrap().to_owned();
            let data = |number: usize| jobs.dir().join(format!("node-manager-{number}"));
            let has_output =
                |number: usize| jobs.sh("ls \"$0\"/work/*/shared/m_*").arg(data(number)).succeeds();
            let victim = (1..=3)
                .find(|number| {
                    !master.starts_with(&format!("127.0.1.{number}")) && has_output(*number)
                })
                .unwrap();
            let left =
                ["work", "cgroup"].map(|link| data(victim).join(link).canonicalize().unwrap());
            signal(jobs.pids("node-manager")[victim - 1], Signal::KILL);
            eventually("its guardian has cleared up", || left.iter().all(|path| !path.exists()));
        });
    assert!(counter(&status, "Job Counters", "Lost map tasks") > 0, "{status:#}");
}

#[test]
fn slow_a_job_outlives_its_masters_node() {
    let jobs = Jobs::start("--nodes 3");
    let status = survive(&jobs, "node", "", |id| {
        let node = jobs.status(id)["attempts"][0]["node"].as_str().unwrap().to_owned();
        signal(jobs.pids("node-manager")[node[8..9].parse::<usize>().unwrap() - 1], Signal::KILL);
    });
    assert_eq!(status["attempts"].as_array().unwrap().len(), 2);
}

#[test]
fn a_command_whose_master_is_killed_runs_again_and_prints_once() {
    let jobs = Jobs::start("--nodes 1");
    let script = "echo $TENANTRY_INDEX; [ $TENANTRY_ATTEMPT = 2 ] || sleep 600";
    let mut run =
        jobs.sh("tenantry job run -n 2 -- sh -c \"$0\" > printed 2> told").arg(script).start();
    jobs.await_process("_01_0001_0");
    signal(jobs.await_process("master"), Signal::KILL);
    assert!(run.wait().success());
    assert_eq!(read(jobs.folder().join("printed")), "0\n1\n");
}
