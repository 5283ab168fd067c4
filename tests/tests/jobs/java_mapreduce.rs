//! Hadoop's own MapReduce, submitted as `hadoop jar` does.

use serde_json::Value;
use tenantry_tests::*;

fn last_job(jobs: &Jobs) -> Value {
    let listed = rows_in(&jobs.tenantry("job list --json").json(), "jobs");
    listed.last().cloned().unwrap_or_default()
}

#[test]
fn a_new_users_word_count_is_one_workflow_with_its_store_traffic() {
    let jobs = Jobs::start("--nodes 2");
    let clients = JavaClients::of(&jobs);
    jobs.sh("yes to be or not to be | head -n 500000 | tenantry fs put - /in").ok();
    let counted = clients.example("wordcount /in out").env("HADOOP_USER_NAME", "ann").outcome();
    assert!(counted.stderr.contains("Reduce output records=4"), "{counted:?}");
    let counts = jobs.tenantry("fs cat /user/ann/out/part-r-00000").ok();
    assert_eq!(counts, "be\t1000000\nnot\t500000\nor\t500000\nto\t1000000\n");
    assert!(jobs.tenantry("fs ls /user").ok().contains("drwx------"));

    let job = jobs.await_success(last_job(&jobs)["id"].as_str().unwrap());
    eventually("its master has exited", || jobs.containers("").is_empty());
    let logs = jobs.job(format!("logs {}", job["id"].as_str().unwrap()));
    assert!(logs.contains("to SUCCEEDED"), "{logs}");
    assert!(!logs.contains(" ERROR ") && !logs.contains("caution"), "{logs}");
    jobs.usage("cpu_seconds");
    let rows = rows_in(&jobs.tenantry("usage --json -w ann").json(), "workflows");
    let row = named(&rows, job["workflow"].as_str().unwrap());
    assert!(figure(row, "net_sent_bytes") > 9.5e6, "its input is not charged to it: {row}");
}

#[test]
fn slow_the_examples_give_the_same_output_as_on_yarn() {
    Namespace::make().run_inside(|| {
        let (jobs, mut hadoop) = (Jobs::start("--nodes 2"), Hadoop::install());
        hadoop.start_all(&Hadoop::DAEMONS);
        let text = format!("zcat {}/gcide.dict.dz | head -c 5M > text", clients().display());
        jobs.sh(text).ok();
        let sides = [
            (JavaClients::of(&jobs), jobs.url("hdfs")),
            (JavaClients::install(hadoop.conf(), ""), Hadoop::NAME_NODE.into()),
        ];
        let [ours, yarns] = sides.map(|(clients, name_node)| {
            let fs = format!("tenantry fs --name-node {name_node}");
            jobs.sh(format!("{fs} put text /text")).ok();
            let pi = clients.example("pi 2 1000").ok();
            for example in [
                "wordcount -D mapreduce.job.reduces=2 /text /out/words",
                "teragen 200000 /out/random",
                "terasort -D mapreduce.job.reduces=3 /out/random /out/sorted",
                "teravalidate /out/sorted /out/report",
            ] {
                clients.example(example).ok();
            }
            let sums = "cksum */part-*; cat report/part-*";
            let files = jobs.sh(format!("rm -rf out; {fs} get /out out; cd out; {sums}")).ok();
            files + pi.lines().last().unwrap()
        });
        println!("{ours}");
        assert_eq!(ours, yarns);
        assert!(
            ours.contains("checksum\t") && ours.contains("Pi is 3.14") && !ours.contains("error")
        );
    });
}

#[test]
fn slow_distcp_copies_a_tree_and_then_only_what_has_changed() {
    let jobs = Jobs::start("--nodes 2");
    let clients = JavaClients::of(&jobs);
    let fill = "mkdir -p a/b; for n in 1 2 b/3; do head -c 3M /dev/urandom > a/$n; done; tenantry fs put a /a";
    jobs.sh(fill).ok();
    let distcp = || {
        let outcome =
            clients.class("org.apache.hadoop.tools.DistCp -update -p -m 2 /a /b").outcome();
        assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
        jobs.sh("rm -rf b; tenantry fs get /b b; diff -r a b").ok();
        outcome.stderr
    };
    distcp();
    jobs.sh("head -c 3M /dev/urandom > a/2; tenantry fs put -f a/2 /a/2").ok();
    let told = distcp();
    assert!(told.contains("Files Copied=1") && told.contains("Files Skipped=2"), "{told}");
}

#[test]
fn slow_tasks_get_the_jars_directories_and_archives_that_are_shipped() {
    let jobs = Jobs::start("--nodes 1");
    let clients = JavaClients::of(&jobs);
    let prepare = r#"mkdir -p tree/deep bin; echo leaf > 'tree/deep/a b'; echo plain > other.war
        printf '#!/bin/sh\necho tool\n' > bin/tool; jar cfM TOOLS.ZIP bin; jar cf extra.jar tree
        echo 'cat > /dev/null; cat "tree/deep/a b" other.war; tools/bin/tool; ls extra.jar' > map.sh
        echo line | tenantry fs put - /in"#;
    jobs.sh(prepare).current_dir(clients.folder()).ok();
    let mut streaming = clients.class(
        "org.apache.hadoop.streaming.HadoopStreaming -D mapreduce.job.maps=1 -libjars extra.jar \
         -files tree,map.sh -archives TOOLS.ZIP#tools,other.war \
         -input /in -output /out -numReduceTasks 0 -mapper",
    );
    streaming.arg("sh map.sh").ok();
    let printed = jobs.tenantry("fs cat /out/part-00000").ok();
    assert_eq!(printed, "leaf\t\nplain\t\ntool\t\nextra.jar\t\n");
}

#[test]
fn slow_the_shuffle_of_a_job_in_java_obeys_its_point() {
    let jobs = Jobs::start("--nodes 2");
    let clients = JavaClients::of(&jobs);
    jobs.job("example teragen -D rows=200000 -output /random");
    let sort = |output: &str| {
        clients.example(&format!("terasort /random {output}")).ok();
        duration_of(&last_job(&jobs))
    };
    let free = sort("/free");
    jobs.tenantry("limit set root --point jobs.shuffle=500kB/s").ok();
    let held = sort("/held");
    println!("20 MB were sorted in {free:.1} s, and under 500 kB/s in {held:.1} s");
    assert!(held > 38.0 && held > free + 20.0);
    assert!(jobs.parts("/held") == jobs.parts("/free"));
}

#[test]
fn slow_the_yarn_command_and_ours_show_and_kill_a_job_in_java() {
    let jobs = Jobs::start("--nodes 2 --queue etl=2");
    let clients = JavaClients::of(&jobs);
    for is_ours in [true, false] {
        let mut endless =
            clients.example("pi -D mapreduce.job.queuename=etl 1 1000000000000").start();
        eventually("its map runs", || last_job(&jobs)["containers"] == 2);
        let id = last_job(&jobs)["id"].as_str().unwrap().to_owned();
        let application = id.replace("job_", "application_");
        if is_ours {
            let shows = |command: &str, words: &[&str]| {
                let shown = clients.yarn(command).ok();
                assert!(words.iter().all(|word| shown.contains(word)), "{command}: {shown}");
            };
            shows("application -list", &[&application, "QuasiMonteCarlo", "MAPREDUCE", "RUNNING"]);
            shows(&format!("application -status {application}"), &["Queue : etl", "User : root"]);
            let attempt = application.replace("application", "appattempt") + "_000001";
            shows(&format!("applicationattempt -list {application}"), &[&attempt]);
            shows(&format!("container -list {attempt}"), &["Total number of containers :2"]);
            shows("node -list", &["Total Nodes:2", "127.0.1.2:"]);
            shows("queue -status etl", &["State : RUNNING"]);
            jobs.job(format!("kill {id}"));
        } else {
            clients.yarn(&format!("application -kill {application}")).ok();
        }
        assert!(!endless.wait().success());
        assert_eq!(last_job(&jobs)["state"], "killed");
        eventually("its containers are gone", || jobs.containers("").is_empty());
    }
}
