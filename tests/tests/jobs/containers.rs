//! What a container is, and what it and its submitter may do.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn a_container_gains_no_privilege_and_leaves_no_process_behind() {
    let jobs = Jobs::start("--nodes 2");
    jobs.sh("cp /usr/bin/id setuid; chmod 4755 setuid").ok();
    let script = format!(
        "echo $TENANTRY_INDEX/$TENANTRY_COUNT $(id -Gn) $({}/setuid -un) $A ${{TENANTRY_DIR-clean}} >/dev/stdout",
        jobs.folder().display()
    );
    let output =
        jobs.sh("tenantry job run --user tenant-a -n 3 -e A=b -- sh -c \"$0\"").arg(script).ok();
    assert_eq!(
        output,
        (0..3).map(|at| format!("{at}/3 tenant-a tenant-a b clean\n")).collect::<String>()
    );
    let odd = jobs.job(r#"run -e PATH=/bin -e "A=it's \$(id)" -- sh -c 'echo "$A"; cut -d" " -f1,6 /proc/$$/stat'"#);
    let (value, ids) = odd.split_once('\n').unwrap();
    assert_eq!(value, "it's $(id)");
    assert!(
        ids.split_once(' ').is_some_and(|(process, session)| process == session),
        "it has no session of its own"
    );
    let orphan = jobs.job("run -- sh -c 'setsid sleep 600 & echo $!'");
    assert!(!is_alive(orphan.parse().unwrap()));
}

#[test]
fn nothing_starts_without_the_token_and_a_job_token_opens_only_its_own_application() {
    let jobs = Jobs::start("--nodes 1");
    let other = jobs.job("run --detach -- sleep 600").replace("job", "application");
    let script = r#"
        call() { curl -s --noproxy '*' -o /dev/null -w '%{http_code} ' "$@"; }
        own() { call --oauth2-bearer $TENANTRY_JOB_TOKEN "$@"; }
        shuffle() { own "http://$TENANTRY_NODE/v1/shuffle/$1/$2?offset=0&length=1"; }
        call -X POST http://$TENANTRY_RESOURCE_MANAGER/ws/v1/cluster/apps/new-application
        grpc() { own -w '%header{grpc-status} ' -H content-type:application/grpc -d '' "http://$@"; }
        for method in Heartbeat NewId Submit Kill; do
            grpc $TENANTRY_RESOURCE_MANAGER/tenantry.v1.ResourceManager/$method
        done
        for method in $TENANTRY_RESOURCE_MANAGER/tenantry.v1.ResourceManager/Allocate \
            $TENANTRY_NODE/tenantry.v1.NodeManager/Spill $TENANTRY_NODE/tenantry.v1.NodeManager/LocalShuffle \
            $TENANTRY_NODE/tenantry.v1.NodeManager/ListLogs; do
            grpc $method --oauth2-bearer $OTHER.${TENANTRY_JOB_TOKEN#*.}
        done
        own "http://$TENANTRY_NODE/v1/logs/$OTHER/stdout?offset=0&length=1"
        cd $TENANTRY_SHARED; echo x > plain; ln -s $SECRET link; mkfifo pipe
        for name in plain link pipe; do shuffle $TENANTRY_APPLICATION $name; done
        shuffle $OTHER plain"#;
    write(jobs.folder().join("try.sh"), script);
    write(jobs.folder().join("secret"), "root's own");
    let codes =
        jobs.job(format!("run -e OTHER={other} -e SECRET=$PWD/secret --file try.sh -- sh try.sh"));
    assert_eq!(codes, "401 7 16 16 16 16 16 16 16 401 200 404 404 401");

    let elsewhere =
        format!("job run --dir /nonexistent --resource-manager {} -- true", jobs.url("yarn"));
    let refused = jobs.tenantry(&elsewhere).outcome();
    assert!(refused.code == Some(1) && refused.stderr.contains("--token-file"), "{refused:?}");
    let from_a_page = jobs
        .sh(format!("curl -s -H 'Origin: http://example.org' {}/cluster", jobs.url("yarn")))
        .ok();
    assert!(from_a_page.contains("other origins"), "{from_a_page}");
}

#[test]
fn a_container_over_its_memory_is_killed_and_told_so() {
    let jobs = Jobs::start("--nodes 1");
    let hog = "sh -c 'dd if=/dev/zero bs=100M count=1 | sleep 1'";
    jobs.job(format!("run --memory 200MiB -- {hog}"));
    let outcome = jobs
        .sh(format!("tenantry job run --memory 50MiB -- {}", hog.replace("sleep 1", "sleep 60")))
        .outcome();
    assert!(
        outcome.code == Some(1) && outcome.stderr.contains("more than its 50.0 MiB of memory"),
        "{outcome:?}"
    );
}

#[test]
fn a_mapper_over_its_memory_is_told_which_setting_to_raise() {
    let jobs = Jobs::start("--nodes 1");
    jobs.sh("seq 10 | tenantry fs put - /in").ok();
    write(jobs.folder().join("hog.sh"), "dd if=/dev/zero bs=400M count=1 | sleep 60");
    let job = "tenantry job streaming -input /in -output /out -file hog.sh -mapper 'sh hog.sh' -reducer NONE \
        -D mapreduce.job.maps=1 -D mapreduce.map.memory.mb=100 -D mapreduce.task.io.sort.mb=1 \
        -D mapreduce.reduce.memory.mb=100 -D mapreduce.map.maxattempts=1 -D mapreduce.am.max-attempts=1";
    for is_uber in [false, true] {
        let outcome =
            jobs.sh(format!("{job} -D mapreduce.job.ubertask.enable={is_uber}")).outcome();
        assert!(outcome.stderr.contains("; raise mapreduce.map.memory.mb"), "{outcome:?}");
    }
}

#[test]
fn up_works_in_a_private_folder_stops_its_containers_and_resumes_them() {
    let home = scratch();
    std::fs::set_permissions(home.path(), PermissionsExt::from_mode(0o700)).unwrap();
    let mut up = Up::start_in(home, "--nodes 1");
    let id = up.tenantry("job run --detach -- sleep 600").ok();
    let is_running =
        |up: &Up| up.tenantry(&format!("job status --json {id}")).json()["containers"] == 2;
    eventually("it runs", || is_running(&up));
    let (work, cgroup) = (
        up.dir().join("node-manager-1/work").canonicalize().unwrap(),
        up.endpoints()["cgroup"].take(),
    );
    assert!(up.end(Signal::TERM).success());
    assert!(!work.exists() && !Cgroup::at(cgroup.as_str().unwrap()).dir.exists());
    let up = up.restart("--nodes 1");
    eventually("it runs again", || is_running(&up));
}
