//! A job that takes too much of a disk fails, and nothing else does.

use tenantry_tests::*;

#[test]
fn a_job_that_fills_the_disk_fails_and_every_daemon_goes_on() {
    let disk = Disk::small(450);
    // The daemons and the jobs have a folder of that disk as their /var/tmp. The binary may be
    // below the real one, so its folder is mounted there too.
    let launcher = format!(
        r#"unshare --mount sh -ec 'bin=${{TENANTRY_BIN%/*}}; inside=$0${{bin#/var/tmp}}
            mkdir -m 1777 "$0"; mkdir -p "$inside"; mount --bind "$bin" "$inside"
            mount --rbind "$0" /var/tmp; exec "$@"' {}/tmp"#,
        disk.mount.display()
    );
    let jobs = Jobs::on(Up::launch(&launcher, scratch_in(&disk.mount), "--nodes 1"));
    let (pids, neighbour) =
        (jobs.endpoints()["pids"].take(), jobs.job("run --detach -- sleep 600"));
    jobs.await_process("");
    // Each ignores its failure to write. The second's file has no name, and the last's outlives it.
    for script in [
        "dd if=/dev/zero of=big bs=1M",
        "exec > big; rm big; cat /dev/zero",
        "cat /dev/zero",
        "cat /dev/zero > /var/tmp/big",
    ] {
        // A fast writer may fill the disk before it is found to be over its own limit.
        let (script, why) = (format!("{script}; sleep 600"), "this node's disk");
        let outcome =
            jobs.sh("timeout 60 tenantry job run -w hog -- sh -c \"$0\"").arg(&script).outcome();
        assert!(outcome.code == Some(1) && outcome.stderr.contains(why), "{script}: {outcome:?}");
        eventually("the store takes a file", || {
            jobs.sh("tenantry fs put -f --block-size 1MiB /etc/passwd /file").succeeds()
        });
    }
    assert_eq!(jobs.job("run -- echo fine"), "fine");
    assert_eq!(jobs.endpoints()["pids"], pids);
    let status = jobs.status(&neighbour);
    assert!(status["state"] == "running" && rows_in(&status, "attempts").len() == 1, "{status}");
}
