//! All that a job causes is its workflow's, and obeys that workflow's limits.

use tenantry_tests::*;

#[test]
fn a_jobs_cpu_is_that_of_its_containers_and_what_the_daemons_did_for_it() {
    let jobs = Jobs::start("--nodes 3");
    let before = jobs.daemons_cpu_for_tenants(&jobs.usage("cpu_seconds"));
    jobs.job("example teragen -w etl -D rows=500000 -output /random");
    jobs.job("example terasort -w etl -input /random -output /sorted -numReduceTasks 3");
    let usage = jobs.usage("cpu_seconds");

    let containers = jobs.containers_cpu();
    let daemons = jobs.daemons_cpu_for_tenants(&usage) - before;
    println!("containers {containers:.3} s, daemons {daemons:.3} s");
    assert!(daemons > 0.02 * containers && usage["etl"] > containers, "{usage:?}");
    assert_near("the job's CPU", usage["etl"], containers + daemons, 0.05);
    let listed = rows_in(&jobs.tenantry("job list --json").json(), "jobs");
    let reported = listed.iter().map(|job| figure(&job["cost"], "cpu_seconds")).sum();
    assert_near("what `job list` says", reported, containers, 0.01);

    let rows = rows_in(&jobs.tenantry("usage --json -w etl").json(), "workflows");
    let sort = named(&rows, listed[1]["workflow"].as_str().unwrap());
    // It reads its input, shuffles it, and writes three replicas. The spills reach the page cache too.
    assert_near("bytes sent", figure(sort, "net_sent_bytes"), 5.0 * 50e6, 0.15);
    assert_near("bytes written", figure(sort, "disk_write_bytes"), 4.0 * 50e6, 0.15);
}

#[test]
fn a_disk_limit_slows_that_job_and_no_other() {
    let disk = Disk::make();
    let jobs = Jobs::on(Up::start_in(scratch_in(&disk.mount), "--nodes 1"));
    let submit = |name: &str| {
        jobs.job(format!("example teragen --detach -w {name} -D rows=200000 -D mapred.map.tasks=1 -output /{name}"))
    };
    jobs.sh("tenantry limit set slow --disk-write 3MB/s --path \"$0\"").arg(&disk.mount).ok();
    disk.sync();
    let written = disk.totals().written;
    let [slow, free] =
        [submit("slow"), submit("free")].map(|id| duration_of(&jobs.await_success(&id)));
    assert_near("bytes on the disk", disk.totals().written - written, 40e6, 0.15);
    println!("20 MB took {slow} s under 3 MB/s, and {free} s beside that");
    assert!(slow > 5.5 && slow < 14.0 && free < slow / 2.0);
}

#[test]
fn slow_a_killed_job_does_not_wait_for_its_throttled_write() {
    let disk = Disk::make();
    let jobs = Jobs::on(Up::start_in(scratch_in(&disk.mount), "--nodes 1"));
    jobs.sh("tenantry limit set slow --disk-write 1kB/s --path \"$0\"").arg(&disk.mount).ok();
    let write = "dd if=/dev/zero of=direct bs=1M count=1000 oflag=direct";
    let id = jobs.job(format!("run --detach -w slow -- {write}"));
    let is_blocked_dd = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| it.contains("(dd) D"))
    };
    let mut process = None;
    eventually("it waits at the limit", || {
        let is_held = rate_over(1.0, || disk.totals().written) < 5e5;
        let listed = jobs.containers("").into_iter().map(|dir| read(dir.join("cgroup.procs")));
        process = listed.collect::<String>().lines().flat_map(str::parse).find(is_blocked_dd);
        is_held && process.is_some()
    });
    let began = std::time::Instant::now();
    jobs.tenantry(&format!("job kill {id}")).ok();
    eventually("it is gone", || !process.is_some_and(is_alive));
    assert!(began.elapsed().as_secs() < 2, "{:?}", began.elapsed());
}

#[test]
fn launches_spills_and_the_shuffle_each_obey_their_point() {
    // With room for all of them, so that none waits for another.
    let jobs = Jobs::start("--nodes 3");
    jobs.job("example teragen -D rows=60000 -output /random");
    jobs.sh("tenantry limit set launch --point jobs.launch=5/s
        tenantry limit set spill --point jobs.spill=1MB/s; tenantry limit set shuffle --point jobs.shuffle=1MB/s").ok();
    let sort = |name: &str| {
        jobs.job(format!(
            "example terasort --detach -w {name} -input /random -output /{name} -numReduceTasks 2"
        ))
    };
    let launch = jobs.job("run --detach -w launch -n 33 --memory 16MiB --cores 0 -- true");
    let [free, spill, shuffle, launch] = [sort("free"), sort("spill"), sort("shuffle"), launch]
        .map(|id| duration_of(&jobs.await_success(&id)));
    println!("free {free} s, spill {spill} s, shuffle {shuffle} s, launch {launch} s");
    assert!([spill, shuffle, launch].iter().all(|held| *held > 3.5 && *held > free + 1.0));
}

#[test]
fn a_large_output_on_the_reducers_node_is_not_copied_and_obeys_the_shuffles_point() {
    let jobs = Jobs::start("--nodes 1");
    jobs.job("example teragen -D rows=40000 -output /random");
    jobs.tenantry("limit set etl --point jobs.shuffle=1MB/s").ok();
    let sort = "example terasort --detach -w etl -D mapreduce.task.io.sort.mb=7 -input /random";
    let status = jobs.await_success(&jobs.job(format!("{sort} -output /sorted -numReduceTasks 1")));
    let count = |name| counter(&status, "Map-Reduce Framework", name) as f64;
    assert_near("spilled", count("Spilled bytes"), count("Reduce shuffle bytes"), 0.01);
    assert!(duration_of(&status) > 2.5, "{status}");
    assert_eq!(count("Reduce output records"), 40_000.0);
}
