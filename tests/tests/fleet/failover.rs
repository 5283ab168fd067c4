//! What workloads and clients see of a change of leader.

use std::io::Write as _;
use std::process::Stdio;

use rustix::process::Signal;
use tenantry_tests::*;

fn spinner(fleet: &Fleet, host: u8, workflow: &str) -> (Process, impl Fn() -> f64 + use<>) {
    let cgroup = fleet.cgroup(host).child(workflow);
    (cgroup.sh("exec tenantry-workload spin 600").start(), move || cgroup.cpu_seconds())
}

#[test]
fn slow_without_a_quorum_work_goes_on_under_the_operators_limits_and_a_policys_lapse() {
    let mut fleet = Fleet::bare();
    fleet.start_all(&["controller", "agent"]);
    let ((_limited, limited), (_throttled, throttled)) =
        (spinner(&fleet, 1, "limited"), spinner(&fleet, 2, "throttled"));
    fleet.sh("tenantry limit set limited --cpu 0.2; echo \"kind = 'external'\" > p; tenantry policy apply p").ok();
    let throttle = format!(
        r#"curl -sS --cacert tls/admin/ca.pem --cert tls/admin/cert.pem --key tls/admin/key.pem https://10.77.{}.2:7420/v1/throttles \
            --json '{{"host": "h2", "throttles": [{{"resource": "cpu", "workflow": "throttled", "load": 0.2}}]}}'"#,
        fleet.leader("controller")
    );
    eventually("the policy holds it back", || {
        fleet.sh(&throttle).ok();
        rate_over(1.0, &throttled) < 0.3
    });

    [2, 3].into_iter().for_each(|host| fleet.etcd.signal(host, Signal::KILL));
    within(15.0, "the policy's rate lapses", || {
        fleet.sh(&throttle).ok();
        rate_over(1.0, &throttled) > 0.6
    });
    assert_near("under the operator's limit", rate_over(3.0, &limited), 0.2, 0.25);
    let refused = fleet.sh("tenantry limit clear limited").outcome();
    assert!(
        refused.code == Some(1) && refused.stderr.contains("no controller leads"),
        "{refused:?}"
    );
    assert!(fleet.status()["problems"].to_string().contains("no quorum"));

    fleet.etcd.ensure_running(2);
    fleet.sh("tenantry limit clear limited").ok();
    eventually("it runs free", || rate_over(1.0, &limited) > 0.4);
}

#[test]
fn slow_a_rolling_restart_keeps_a_limit_the_usage_and_the_audit_trail() {
    let mut fleet = Fleet::bare();
    fleet.start_all(&["controller", "agent"]);
    let (process, used) = spinner(&fleet, 1, "etl");
    fleet.sh("tenantry limit set etl --cpu 0.2").ok();
    let (before, began) = (used(), std::time::Instant::now());
    for signal in [Signal::TERM, Signal::TERM, Signal::KILL] {
        let host = fleet.leader("controller");
        fleet.signal("controller", host, signal);
        fleet.leader("controller");
        fleet.start("controller", host);
        fleet.await_health();
    }
    assert_near("cores meanwhile", (used() - before) / began.elapsed().as_secs_f64(), 0.2, 0.15);

    let before = used();
    fleet.signal("agent", 1, Signal::TERM);
    fleet.start("agent", 1);
    eventually("it is enforced", || fleet.status()["fleet"]["enforced_limits"] == 1);
    println!("while its agent restarted, it used {:.2} s of CPU", used() - before);
    assert_near("cores afterwards", rate_over(3.0, &used), 0.2, 0.25);

    drop(process);
    let charged = || {
        figure(
            &fleet
                .sh("tenantry usage --json | jq '.workflows[] | select(.name == \"etl\")'")
                .json(),
            "cpu_seconds",
        )
    };
    eventually("all usage but that without an agent has arrived", || {
        (0.0..2.0).contains(&(used() * 1.02 - charged()))
    });
    let audit = fleet.sh("tenantry limit audit --json").json();
    assert!(
        audit["changes"][0]["caller"].as_str().unwrap().starts_with("admin (operator) from 10.77."),
        "{audit}"
    );
}

#[test]
fn hadoops_own_client_writes_on_through_the_loss_of_two_leaders() {
    let mut fleet = Fleet::bare();
    let plaintext = ["name-node", "data-node"].map(|kind| (kind, "--allow-plaintext".to_owned()));
    fleet.flags.extend(plaintext);
    fleet.start_all(&["name-node", "data-node"]);
    let mut bytes = vec![0; 6 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);

    let mut put = fleet
        .hadoop("-D dfs.blocksize=1048576 -put - /file")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = put.stdin.take().unwrap();
    for (part, signal) in bytes.chunks(2 << 20).zip([Some(Signal::KILL), Some(Signal::TERM), None])
    {
        let listed = || fleet.sh("tenantry fs ls /").ok();
        let (before, leader) = (listed(), fleet.leader("name-node"));
        input.write_all(part).unwrap();
        let Some(signal) = signal else { break };
        eventually("this leader has had a part in it", || listed() != before);
        fleet.signal("name-node", leader, signal);
        assert_ne!(fleet.leader("name-node"), leader);
        fleet.start("name-node", leader);
    }
    drop(input);
    assert!(put.wait().unwrap().success());
    assert!(fleet.sh("tenantry fs cat /file").output().unwrap().stdout == bytes);
}

#[test]
fn slow_a_mapreduce_job_in_tls_outlasts_its_masters() {
    let mut fleet = Fleet::bare();
    fleet.start_all(&["name-node", "resource-manager", "data-node", "node-manager"]);
    let prepare = "tenantry certs issue tls etl --role submitter; tenantry fs mkdir /etl; tenantry fs chown etl /etl
        for part in 1 2 3; do seq 1000 | tenantry fs --tls tls/etl put - /etl/in/$part; done";
    fleet.sh(prepare).ok();
    let submit = "tenantry job streaming --tls tls/etl --detach -D mapreduce.job.ubertask.enable=false -input /etl/in \
        -output /etl/out -mapper 'sh -c \"sleep 6; cat\"' -reducer 'uniq -c'";
    let job = fleet.sh(submit).ok();
    let status = |fleet: &Fleet| fleet.sh(format!("tenantry job status --json {job}")).json();
    eventually("its maps run", || figure(&status(&fleet), "containers") > 1.0);
    for master in ["name-node", "resource-manager"] {
        fleet.signal(master, fleet.leader(master), Signal::KILL);
    }
    within(90.0, "it ends", || !status(&fleet)["ended_ms"].is_null());
    let status = status(&fleet);
    assert!(
        status["state"] == "finished" && status["attempts"].as_array().unwrap().len() == 1,
        "{status:#}"
    );
    assert_eq!(fleet.sh("tenantry fs cat /etl/out/part-00000 | grep -c '^ *3 '").ok(), "1000\n");
}

#[test]
fn decisions_outlive_a_failover_and_then_a_restart_with_no_agent() {
    let mut fleet = Fleet::bare();
    fleet.start_all(&["controller", "agent"]);
    let _etl = spinner(&fleet, 2, "etl");
    fleet.sh("echo \"kind = 'external'\" > p; tenantry policy apply p").ok();
    let first = fleet.leader("controller");
    let throttle = format!(
        r#"curl -sS --cacert tls/admin/ca.pem --cert tls/admin/cert.pem --key tls/admin/key.pem https://10.77.{first}.2:7420/v1/throttles \
            --json '{{"host": "h2", "throttles": [{{"resource": "cpu", "workflow": "etl", "load": 0.2, "reason": "too loud"}}]}}'"#
    );
    eventually("it is throttled", || fleet.sh(&throttle).ok().contains("\"throttle\""));
    let throttles = |fleet: &Fleet| {
        let script =
            "tenantry decisions --json | jq -c '.decisions[] | select(.action == \"throttle\")'";
        fleet.sh(script).outcome().stdout
    };
    let decided = throttles(&fleet);
    assert!(decided.contains("too loud") && decided.lines().count() == 1, "{decided}");

    fleet.signal("controller", first, Signal::TERM);
    eventually("the next leader has it", || throttles(&fleet) == decided);
    for host in HOSTS {
        fleet.signal("agent", host, Signal::TERM);
        (host != first).then(|| fleet.signal("controller", host, Signal::TERM));
    }
    fleet.start("controller", first);
    eventually("the first leader has it", || throttles(&fleet) == decided);
}
