//! `status` and `drain`, on one machine.

use tenantry_tests::*;

#[test]
fn slow_a_drained_host_is_emptied_and_gets_nothing_until_it_is_back() {
    let jobs = Jobs::start("--nodes 2");
    let status = jobs.sh("tenantry status").ok();
    assert!(
        status.matches("leader").count() == 3 && status.contains("data nodes: 2 live"),
        "{status}"
    );
    jobs.sh("for n in 1 2 3 4 5 6 7 8; do echo $n | tenantry fs put --replication 1 - /$n; done")
        .ok();
    let slow = jobs.sh("tenantry job run --detach -n 4 -- sleep 2").ok();
    eventually("all of it runs", || jobs.status(slow.trim())["containers"] == 5);

    jobs.sh("tenantry drain 127.0.1.1").ok();
    assert_eq!(jobs.status(slow.trim())["state"], "finished");
    let places =
        "tenantry fs fsck --all --json / | jq -c '.details[].blocks[].nodes' | grep -c 127.0.1.2";
    assert_eq!(jobs.sh(places).ok(), "8\n");
    let nodes = "tenantry job run -n 4 -- sh -c 'echo $TENANTRY_NODE; sleep 0.5'";
    assert!(!jobs.sh(nodes).ok().contains("127.0.1.1"));

    jobs.sh("tenantry drain 127.0.1.1 --undo").ok();
    assert!(jobs.sh(nodes).ok().contains("127.0.1.1"));
    let unknown = jobs.sh("tenantry drain elsewhere").outcome();
    assert!(
        unknown.code == Some(1) && unknown.stderr.contains("knows a node on elsewhere"),
        "{unknown:?}"
    );

    jobs.sh("tenantry fs safe-mode enter").ok();
    let unwell = jobs.sh("tenantry status").outcome();
    assert!(
        unwell.code == Some(1) && unwell.stdout.contains("PROBLEM: the store is in safe mode"),
        "{unwell:?}"
    );
}
