//! Unmodified tools of Hadoop's world.

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn mrjob_runs_two_steps() {
    let jobs = Jobs::start("--nodes 2");
    jobs.sh("tenantry hadoop install hadoop; printf 'b a b\\nc b a\\nd\\n' > text").ok();
    // Containers cannot reach this Python, which may be in somebody's home.
    let mut mrjob = python(
        jobs.folder(),
        "two_steps.py",
        "-r hadoop --no-conf --python-bin /usr/bin/python3 text",
    );
    let outcome = mrjob
        .env("HADOOP_HOME", jobs.folder().join("hadoop"))
        .env("TENANTRY_WORKFLOW", "mrjob")
        .outcome();
    assert_eq!(outcome.stdout, "1\t[\"c\", \"d\"]\n2\t[\"a\"]\n3\t[\"b\"]\n", "{}", outcome.stderr);
    assert!(outcome.stderr.contains("\tWords\n\t\tLines=3\n"), "{}", outcome.stderr);
    let listed = jobs.job("list");
    assert_eq!(listed.matches("finished").count(), 2, "{listed}");
    assert_eq!(listed.matches("mrjob/job_").count(), 2, "{listed}");
    assert!(!jobs.tenantry("fs ls -R /").ok().contains("two_steps"));
}

#[test]
fn the_hadoop_shell_expands_patterns_and_exits_as_scripts_expect() {
    let jobs = Jobs::start("--nodes 1");
    let script = "tenantry hadoop install h; fs='h/bin/hadoop fs'; echo one > 1; echo two > 2
        $fs -mkdir -p a/b; $fs -put 1 2 a; $fs -touchz a/b/0; $fs -mv a/2 a/3; $fs -cat 'a/[0-9]'; $fs -du -s a
        $fs -test -d a; $fs -test -d a/1 || echo no; $fs -get 'a/3*' back; cat back; $fs -ls -C -R a
        $fs -rm -r -f -skipTrash nope 'a/*'; $fs -ls a/1 2>&1 || echo $?";
    let expected = "one\ntwo\n8  8  /user/root/a\nno\ntwo\n/user/root/a/1\n/user/root/a/3\n/user/root/a/b\n/user/root/a/b/0\n\
        ls: `a/1': No such file or directory\n1\n";
    assert_eq!(jobs.sh(script).ok(), expected);
}

#[test]
fn yarn_api_client_submits_lists_and_kills() {
    let jobs = Jobs::start("--nodes 2");
    jobs.sh("echo from the store | tenantry fs put - /note").ok();
    let arguments = format!(
        "{} {} {}/note",
        jobs.url("yarn"),
        jobs.dir().join("token").display(),
        jobs.url("hdfs")
    );
    let id = python(jobs.folder(), "yarn_rest.py", &arguments).ok();
    assert!(jobs.job(format!("logs {id}")).ends_with("hello from the store"));
    assert!(jobs.containers("").is_empty());
}

#[test]
fn slow_spark_runs_in_containers_as_one_workflow() {
    let jobs = Jobs::start("--nodes 2");
    python(jobs.folder(), "flights_table.py", "flights.csv").ok();
    // A copy that containers can reach.
    jobs.sh("cp -r \"$0\"/venv/lib/*/site-packages/pyspark spark; tenantry fs put flights.csv /")
        .arg(clients())
        .ok();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let environment = format!(
        "SPARK_HOME={}/spark SPARK_LOCAL_IP=127.0.0.1 HADOOP_USER_NAME=spark",
        jobs.folder().display()
    );
    let class = "spark/bin/spark-class org.apache.spark.deploy";
    let master = format!(
        "exec env {environment} {class}.master.Master --host 127.0.0.1 --port {port} --webui-port 0 2>master.log"
    );
    let mut master = jobs.sh(master).start();
    let id = jobs.job(format!(
        "run -w spark --user spark --detach -n 2 --memory 2GiB -e SPARK_HOME=$PWD/spark -e SPARK_LOCAL_IP=127.0.0.1 -- \
         $PWD/{class}.worker.Worker --cores 1 --memory 1g --work-dir work --webui-port 0 spark://127.0.0.1:{port}"
    ));
    let arguments =
        format!("spark://127.0.0.1:{port} {}/flights.csv flights.csv", jobs.url("hdfs"));
    let query = || {
        let mut driver = python(jobs.folder(), "spark_query.py", &arguments);
        driver
            .envs(environment.split(' ').flat_map(|pair| pair.split_once('=')))
            .ok()
            .trim()
            .parse::<f64>()
            .unwrap()
    };
    let containers = || {
        jobs.containers("")
            .iter()
            .map(|dir| number_after(&read(dir.join("cpu.stat")), "usage_usec") / 1e6)
            .sum::<f64>()
    };

    let free = query();
    assert_near("Spark's CPU", jobs.usage("cpu_seconds")["spark"], containers(), 0.1);
    assert!(
        jobs.usage("net_sent_bytes")["spark"] > 30e6,
        "its reads from the store are not charged to it"
    );
    jobs.tenantry("limit set spark --cpu 0.4").ok();
    let (before, began) = (containers(), std::time::Instant::now());
    let held = query();
    let cores = (containers() - before) / began.elapsed().as_secs_f64();
    println!("the query took {free:.1} s, and under 0.4 cores {held:.1} s at {cores:.2}");
    assert!(cores < 0.44 && held > 1.5 * free);
    jobs.job(format!("kill {id}"));
    master.end(Signal::TERM);
}
