//! Every route and every call, with no credential and with each role.

mod http;
mod rpc;

use tenantry_tests::*;

const ROLES: [&str; 5] = ["reader", "submitter", "operator", "agent", "node"];

/// Who is let in. The credentials of each role are in its own name.
type Allowed = &'static [&'static str];
const READ: Allowed = &["reader", "submitter", "operator", "node"];
const WRITE: Allowed = &["submitter", "operator", "node"];
const SUBMIT: Allowed = &["submitter", "operator"];
const OPERATE: Allowed = &["operator"];
const MEASURE: Allowed = &["operator", "agent", "node"];
const REPORT: Allowed = &["agent", "node"];
const SERVE: Allowed = &["node"];
/// These take a job token, a node's MAC or another master's token.
const NO_ROLE: Allowed = &[];

/// One host, whose daemons the hub reaches.
fn host() -> Fleet {
    let mut fleet = Fleet::bare();
    fleet.is_embedded = true;
    MASTERS.into_iter().chain(["data-node", "node-manager"]).for_each(|kind| fleet.start(kind, 1));
    for role in ROLES {
        fleet.sh(format!("tenantry certs issue tls {role} --role {role}; tenantry certs token tls {role} --role {role} > {role}.token")).ok();
    }
    fleet.sh("mkdir tls/nobody; cp tls/admin/ca.pem tls/nobody; tenantry fs chmod 777 /; echo text | tenantry fs put - /file").ok();
    fleet
}

#[test]
fn every_route_and_call_takes_the_roles_that_it_should_and_no_others() {
    let mut fleet = host();
    println!("{} HTTP requests and {} calls", http::try_all(&fleet), rpc::try_all(&fleet));

    let job = fleet.sh("tenantry job run --tls tls/submitter --detach -- sleep 600").ok();
    fleet.sh("tenantry certs issue tls other --role submitter").ok();
    let keys = format!(
        "ls {}/node-manager/work/*{}/tls/key.pem",
        fleet.dir(1).display(),
        &job.trim()[3..]
    );
    eventually("the job has a certificate", || sh(&keys).succeeds());
    let key = sh(keys).ok();
    let in_a_job = |command: &str| format!("tenantry job run --tls tls/other -- {command}");
    for (script, refusal) in [
        (format!("tenantry job kill --tls tls/other {job}"), "may not act as"),
        (format!("tenantry job logs --tls tls/other {job}"), "may not act as"),
        ("tenantry job run --tls tls/other --user root -- true".into(), "may not act as"),
        ("tenantry fs --tls tls/other --user root ls /".into(), "may not act as"),
        (
            "tenantry job run --tls tls/other -w submitter -- true".into(),
            "may not use the workflow",
        ),
        ("tenantry fs --tls tls/other -w submitter ls /".into(), "may not use the workflow"),
        (in_a_job("tenantry fs -w submitter ls /"), "may not use the workflow"),
        (in_a_job("tenantry fs --user submitter ls /"), "may not act as"),
        (in_a_job(&format!("cat {key}")), "Permission denied"),
        ("tenantry fs --tls tls/other chown other /".into(), "not the owner"),
        ("tenantry fs --tls tls/node --user root safe-mode enter".into(), "takes operator"),
    ] {
        let outcome = fleet.sh(&script).outcome();
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(refusal),
            "{script}: {outcome:?}"
        );
    }
    fleet.sh(format!("tenantry job kill --tls tls/submitter {job}")).ok();
    assert!(
        fleet
            .log("resource-manager", 1)
            .contains(&format!("submitter (submitter) from 10.77.1.1: kill {}", job.trim()))
    );
}

#[test]
fn a_web_page_cannot_use_a_store_on_loopback() {
    let store = Store::start(0, "");
    for (header, status) in [
        ("Host:localhost", "200"),
        ("Host:rebound.example", "403"),
        ("Origin:http://a.example", "403"),
    ] {
        let call = store
            .curl(&format!("-o /dev/null -w %{{http_code}} -H {header}"), "/?op=LISTSTATUS")
            .ok();
        assert_eq!(call, status, "{header}");
    }
}
