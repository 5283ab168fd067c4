//! Certificates as an operator handles them: mistakes, expiry and revocation.

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn mistakes_name_their_cause_and_a_revocation_needs_only_a_reload() {
    let mut fleet = Fleet::bare();
    fleet.is_embedded = true;
    fleet.start("controller", 1);
    fleet.start("agent", 2);
    let prepare = "tenantry certs create other --masters 10.77.1.2; tenantry certs issue tls brief --role reader --for 1s
        tenantry certs token tls brief --role reader --for 1s > brief.token; tenantry certs token tls web --role reader > web.token
        mkdir bare; cp tls/admin/ca.pem bare; cp -r tls/admin mixed; cp other/admin/key.pem mixed; sleep 2";
    fleet.sh(prepare).ok();
    let list = "tenantry limit list --controller https://10.77.1.2:7420";
    for (script, cause) in [
        (format!("{list} --tls other/admin"), "from another authority"),
        (format!("{list} --tls tls/brief"), "cert.pem has expired"),
        (format!("{list} --tls bare --token-file brief.token"), "has expired"),
        (format!("{list} --tls bare"), "takes a certificate or a token"),
        (format!("{list} --tls mixed"), "key.pem does not go with cert.pem"),
        (format!("{list} --tls missing"), "missing/ca.pem"),
        (format!("env -u TENANTRY_TLS {list}"), "takes the certificates of --tls"),
        (format!("env -u TENANTRY_TLS {}", list.replace("https", "http")), "takes only TLS"),
        ("env -u TENANTRY_TLS tenantry status".into(), "takes the certificates of --tls"),
        (
            "env -u TENANTRY_TLS tenantry job list --resource-manager https://10.77.1.2:8088"
                .into(),
            "takes the certificates of --tls",
        ),
        (
            "tenantry data-node --tls tls/h1 --data d --name-node h:1 --listen 10.77.1.1:0".into(),
            "is not for 10.77.1.1",
        ),
        ("tenantry certs create tls --masters a".into(), "has an authority already"),
        ("tenantry certs create new --masters a,a".into(), "given twice"),
        ("tenantry certs create new --masters ../a".into(), "neither an address nor a name"),
        ("tenantry certs token tls web --role root".into(), "a role is one of"),
        (
            "env -u TENANTRY_TLS tenantry controller --listen 10.77.1.1:0".into(),
            "name certificates with --tls",
        ),
        ("tenantry controller --tls tls/h1 --etcd http://10.77.1.2:2379".into(), "unencrypted"),
    ] {
        let outcome = fleet.sh(&script).outcome();
        assert!(outcome.code != Some(0) && outcome.stderr.contains(cause), "{script}: {outcome:?}");
    }

    let as_web = format!("{list} --tls bare --token-file web.token");
    fleet.sh(&as_web).ok();
    fleet.sh("tenantry certs revoke tls web; cp \"$(tenantry certs revoke tls h2)\" tls/h1").ok();
    fleet.signal("controller", 1, Signal::HUP);
    eventually("the token is refused", || {
        fleet.sh(&as_web).outcome().stderr.contains("has been revoked")
    });
    eventually("the agent is cut off", || fleet.log("agent", 2).contains("has been revoked"));

    fleet.sh("tenantry certs issue tls h2=10.77.2.2 --role node --master").ok();
    fleet.signal("agent", 2, Signal::HUP);
    eventually("it is back", || fleet.log("agent", 2).matches("reporting to").count() == 2);

    fleet.sh("cp \"$(tenantry certs revoke tls h1)\" tls/admin").ok();
    assert!(fleet.sh(list).outcome().stderr.contains("h1 has been revoked"));
}

#[test]
fn a_data_node_that_has_reloaded_a_new_certificate_outlives_the_old_one() {
    let mut fleet = Fleet::bare();
    fleet.is_embedded = true;
    fleet.start("name-node", 1);
    let issue = "tenantry certs issue tls h2=10.77.2.2 --role node --master";
    fleet.sh(format!("{issue} --for 8s; cp -r tls/h2 old")).ok();
    let token = fleet.dir(1).join("store.token");
    fleet.flags.insert("data-node", format!("--store-token {}", token.display()));
    fleet.start("data-node", 2);
    fleet.sh(issue).ok();
    fleet.signal("data-node", 2, Signal::HUP);

    let ls = "tenantry fs ls / --tls old";
    eventually("the old one expires", || fleet.sh(ls).outcome().stderr.contains("has expired"));
    fleet.sh("tenantry fs put --replication 1 /etc/passwd /file; tenantry fs rm /file").ok();
    let replicas = format!("find {} -name 'blk_*'", fleet.dir(2).display());
    eventually("it obeys a heartbeat response", || sh(&replicas).ok().is_empty());
    assert!(!fleet.log("data-node", 2).contains("expired"));
}
