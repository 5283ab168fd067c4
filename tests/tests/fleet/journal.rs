//! The journal in etcd: moving there, staying within its limits, and coming back from a backup.

use rustix::process::Signal;
use tenantry_tests::*;

const CHANGE: &str = "tenantry limit set etl --cpu 0.5; echo \"kind = 'bottleneck-fair'\" > p; tenantry policy apply p
    tenantry fs mkdir /before; tenantry fs checkpoint; tenantry fs mkdir /after; tenantry job run --detach -- true";
const SHOW: &str = "tenantry limit list --json | jq -c '.limits[] | [.workflow, .rate]'; tenantry limit audit
    tenantry policy show --json | jq .policy.kind; tenantry fs ls /; tenantry job list --json | jq '.jobs[].id'";

fn end_all(fleet: &mut Fleet, host: u8, signal: Signal) {
    MASTERS.into_iter().for_each(|master| fleet.signal(master, host, signal));
}

fn start_on(fleet: &mut Fleet, host: u8) {
    MASTERS.into_iter().for_each(|master| fleet.start(master, host));
}

#[test]
fn an_embedded_installation_moves_to_etcd_and_a_backup_brings_it_back() {
    let mut fleet = Fleet::bare();
    fleet.is_embedded = true;
    start_on(&mut fleet, 1);
    fleet.sh(CHANGE).ok();
    let state = fleet.sh(SHOW).ok();
    assert!(
        ["etl", "bottleneck-fair", "/before", "/after", "application_"]
            .iter()
            .all(|it| state.contains(it)),
        "{state}"
    );
    end_all(&mut fleet, 1, Signal::TERM);

    fleet.is_embedded = false;
    fleet.start_all(&MASTERS);
    // The standbys have nothing but what they have fetched from the first host.
    end_all(&mut fleet, 1, Signal::TERM);
    assert_eq!(fleet.sh(SHOW).ok(), state);
    assert_eq!(read(fleet.dir(2).join("token")), read(fleet.dir(1).join("token")));

    fleet.sh("tenantry backup backups").ok();
    [2, 3].into_iter().for_each(|host| end_all(&mut fleet, host, Signal::TERM));
    fleet.is_embedded = true;
    assert!(fleet.start_error("name-node", 2).contains("keeps its journal in etcd"));
    let refused = fleet.sh("tenantry restore --dir h2 backups/*").outcome();
    assert!(refused.code == Some(1) && refused.stderr.contains("--replace"), "{refused:?}");
    fleet.sh("tenantry restore --dir h2 --replace backups/*").ok();
    start_on(&mut fleet, 2);
    assert_eq!(fleet.sh(SHOW).ok(), state);

    // Neither of two journals may silently take the other's place.
    end_all(&mut fleet, 2, Signal::TERM);
    fleet.is_embedded = false;
    assert!(fleet.start_error("controller", 2).contains("cannot move there"));
    fleet.etcd.control(1, "del --prefix /tenantry").ok();
    assert!(fleet.start_error("controller", 3).contains("deleted or replaced"));
    fleet.start("controller", 2);
    assert!(fleet.sh("tenantry limit list").ok().contains("etl"));
}

#[test]
fn slow_etcd_stays_small_and_takes_a_record_larger_than_its_requests() {
    let mut fleet = Fleet::bare();
    fleet.start_all(&["controller"]);
    let leader = fleet.leader("controller");
    let [absent, present] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    fleet.signal("controller", absent, Signal::KILL);
    let set = r#"reason=$(printf %0500d 0); rates=$(seq -f '"point.p%g": 1' -s , 50)
        for n in $(seq 70); do
            curl -sS --fail-with-body --cacert tls/admin/ca.pem --cert tls/admin/cert.pem --key tls/admin/key.pem \
                --json "{\"workflow\": \"w$n\", \"reason\": \"$reason\", \"rates\": {$rates}}" https://10.77.LEADER.2:7420/v1/limits
        done"#;
    fleet.etcd.watch();
    for _ in 0..3 {
        fleet.sh(set.replace("LEADER", &leader.to_string())).ok();
        // One record with 3,500 limits of 500 bytes each.
        fleet.sh("tenantry limit clear --all").ok();
    }
    fleet.sh("tenantry limit set last --cpu 1").ok();
    assert!(
        fleet
            .etcd
            .writes()
            .values()
            .flatten()
            .any(|write| write.key.ends_with("/0000000002") && !write.head.is_empty())
    );

    let in_use = |fleet: &Fleet| {
        figure(
            &fleet.etcd.control(1, "endpoint status --write-out json").json()[0]["Status"],
            "dbSizeInUse",
        )
    };
    let records = |fleet: &Fleet| {
        fleet
            .etcd
            .control(1, "get --prefix --keys-only /tenantry/controller/log/")
            .ok()
            .split_whitespace()
            .count()
    };
    eventually("most of the 214 records and their 11 MB are gone", || {
        records(&fleet) < 110 && in_use(&fleet) < 7.0 * MIB
    });

    // It has to fetch a checkpoint, and then to lead.
    fleet.start("controller", absent);
    fleet.await_health();
    eventually("it has caught up", || {
        fleet.log("controller", absent).contains("takes this master to record")
    });
    [leader, present].into_iter().for_each(|host| fleet.signal("controller", host, Signal::KILL));
    assert_eq!(fleet.sh("tenantry limit list --json | jq -r '.limits[].workflow'").ok(), "last\n");
}

#[test]
fn slow_a_master_stops_at_an_etcd_that_has_gone_back_in_time() {
    let mut fleet = Fleet::bare();
    fleet.start_all(&["controller"]);
    fleet.sh("tenantry limit set etl --cpu 0.5").ok();
    let standby = fleet.leader("controller") % 3 + 1;
    eventually("a standby has the record", || {
        fleet.status()["masters"][usize::from(standby) - 1]["standing"]["index"].as_u64() > Some(0)
    });
    fleet.etcd.control(1, "del --prefix /tenantry/controller/log/").ok();
    eventually("it refuses", || fleet.log("controller", standby).contains("deleted or replaced"));
}

#[test]
fn slow_a_damaged_record_in_etcd_is_named_and_not_served() {
    let mut fleet = Fleet::bare();
    fleet.start("controller", 1);
    fleet.sh("tenantry limit set nightly --cpu 0.5").ok();
    fleet.signal("controller", 1, Signal::KILL);
    let key = format!("/tenantry/controller/log/{:020}", 1);
    let damage = "jq -r '.kvs[0].value' | base64 -d | sed s/nightly/nightlx/ > value";
    fleet.etcd.control(1, &format!("get {key} --write-out json | {damage}")).ok();
    fleet.etcd.control(1, &format!("put {key} < value")).ok();
    assert!(fleet.start_error("controller", 1).contains(&format!("{key} is damaged")));
}

#[test]
fn slow_the_guide_brings_back_an_etcd_that_is_at_its_quota() {
    let mut fleet = Fleet::bare();
    let restart_etcd = |fleet: &mut Fleet, quota: u64| {
        fleet.etcd.flags = format!("--quota-backend-bytes {quota}");
        for host in HOSTS {
            fleet.etcd.signal(host, Signal::KILL);
            fleet.etcd.ensure_running(host);
            eventually("it is back", || fleet.etcd.control(host, "get /").succeeds());
        }
    };
    restart_etcd(&mut fleet, 4 << 20);
    fleet.start_all(&["controller"]);
    fleet.sh("tenantry limit set before --cpu 0.5").ok();
    write(fleet.home().join("filler"), vec![b'x'; 1 << 20]);
    eventually("etcd is full", || {
        fleet.etcd.control(1, "put /filler < filler").outcome().stderr.contains("space exceeded")
    });
    assert_eq!(fleet.sh("tenantry limit set during --cpu 0.5").outcome().code, Some(1));
    eventually("status tells", || fleet.status()["problems"].to_string().contains("etcd is full"));

    restart_etcd(&mut fleet, 8 << 30);
    fleet.etcd.control(1, "alarm disarm").ok();
    fleet.await_health();
    fleet.sh("tenantry limit set after --cpu 0.5").ok();
    let listed = fleet.sh("tenantry limit list --json | jq -r '.limits[].workflow'").ok();
    assert_eq!(listed, "after\nbefore\n");
}
