//! Real handshakes, in memory, between the folders that an authority has made.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConnection, Connection, ServerConnection};

use crate::certificate::{self, CertSpec, ISSUER, JOB_HOST, OWN, Signed, unix_now};
use crate::*;

const DAY: Duration = Duration::from_secs(86_400);

fn issue(authority: &Authority, host: &str, role: Role) -> Credentials {
    Credentials::load(&authority.issue(&host.parse().unwrap(), role, DAY).unwrap()).unwrap()
}

fn etl_job() -> local::jobs::Job {
    local::jobs::Job { user: "etl".into(), workflow: "nightly/job_1_0001".into() }
}

/// Who the server takes the client for.
fn handshake(client: &Credentials, server: &Credentials, called: &str) -> anyhow::Result<Identity> {
    let roots = &server.roots;
    let client = ClientConnection::new(client.client.clone(), called.to_owned().try_into()?)?;
    let server = ServerConnection::new(server.server.clone().unwrap())?;
    let mut ends: [Connection; 2] = [client.into(), server.into()];
    for _ in 0..3 {
        let mut flight = Vec::new();
        while ends[0].wants_write() {
            ends[0].write_tls(&mut flight)?;
        }
        let mut unread = &flight[..];
        while !unread.is_empty() {
            ends[1].read_tls(&mut unread)?;
            ends[1].process_new_packets()?;
        }
        ends.swap(0, 1);
    }
    Identity::of_chain(ends[0].peer_certificates().unwrap(), roots)
}

/// What somebody who has a node's files could sign.
fn forge(node: &Path, into: &Path, host: &str) -> Credentials {
    let issuer = Signed::load(node, ISSUER).unwrap();
    let cert = CertSpec::new("admin", unix_now(), DAY).for_hosts(&[host.into()]).unwrap();
    let mut forged = cert.in_role(Role::Operator).sign(Some(&issuer.signer().unwrap())).unwrap();
    forged.certificate += &issuer.certificate;
    forged.save(into, OWN).unwrap();
    fs::copy(node.join(certificate::AUTHORITY.0), into.join(certificate::AUTHORITY.0)).unwrap();
    Credentials::load(into).unwrap()
}

#[test]
fn mtls_identifies_both_sides_and_rejects_another_authority() {
    let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [ours, theirs] = [&ours, &theirs].map(|root| Authority::create(root.path()).unwrap());
    let (node, reader) =
        (issue(&ours, "a1=10.0.0.1", Role::Node), issue(&ours, "web", Role::Reader));
    for called in ["a1", "10.0.0.1", "localhost"] {
        let Identity { name, role, .. } = handshake(&reader, &node, called).unwrap();
        assert_eq!((&*name, role), ("web", Role::Reader));
    }
    assert!(handshake(&reader, &node, "a2").is_err());
    assert!(handshake(&node, &reader, "web").is_err(), "a person's certificate serves nothing");
    assert!(handshake(&issue(&theirs, "web", Role::Operator), &node, "a1").is_err());
}

#[test]
fn an_agent_serves_under_the_name_of_its_role_and_under_no_hosts() {
    let root = tempfile::tempdir().unwrap();
    let authority = Authority::create(root.path()).unwrap();
    let (agent, reader) =
        (issue(&authority, "a1", Role::Agent), issue(&authority, "web", Role::Reader));
    handshake(&reader, &agent, "agent.tenantry.invalid").unwrap();
    for host in ["a1", "localhost"] {
        assert!(handshake(&reader, &agent, host).is_err(), "{host}");
    }
}

#[test]
fn a_dns_name_gives_the_role_only_if_no_organizational_unit_does() {
    let role_of = |dns_name: &str, unit: Option<Role>| {
        let cert = CertSpec::new("web", unix_now(), DAY).for_hosts(&[dns_name.into()]).unwrap();
        let pem = unit.into_iter().fold(cert, CertSpec::in_role).sign(None).unwrap().certificate;
        let chain = [CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()];
        Identity::of_chain(&chain, &[]).ok().map(|identity| identity.role)
    };
    assert_eq!(role_of("agent.tenantry.invalid", None), Some(Role::Agent));
    assert_eq!(role_of("operator.tenantry.invalid", Some(Role::Reader)), Some(Role::Reader));
    for other in ["operator.example", "operator.tenantry.invalid.example", JOB_HOST] {
        assert_eq!(role_of(other, None), None, "{other}");
    }
}

#[test]
fn a_node_can_sign_for_a_submitter_but_for_no_operator_and_no_daemon() {
    let (root, job) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let authority = Authority::create(root.path()).unwrap();
    let (node, folder) = (issue(&authority, "a1", Role::Node), root.path().join("a1"));
    node.sign_job(&etl_job(), None, job.path()).unwrap();
    let job_cert = Credentials::load(job.path()).unwrap();
    let Identity { name, role, workflow, .. } = handshake(&job_cert, &job_cert, JOB_HOST).unwrap();
    assert_eq!((&*name, role, workflow), ("etl", Role::Submitter, Some(etl_job().workflow)));

    let forged = forge(&folder, job.path(), JOB_HOST);
    assert_eq!(handshake(&forged, &node, "a1").unwrap().role, Role::Submitter);
    for daemon in ["a2", "10.0.0.2", "::1"] {
        assert!(handshake(&node, &forge(&folder, job.path(), daemon), daemon).is_err(), "{daemon}");
    }
}

#[test]
fn a_folder_is_not_reissued_for_less_than_it_holds() {
    let root = tempfile::tempdir().unwrap();
    let (authority, host) =
        (Authority::create(root.path()).unwrap(), "a1".parse::<Host>().unwrap());
    let own = || certificate::read(&root.path().join("a1"), OWN.0).unwrap();
    let refusal = |role| authority.issue(&host, role, DAY).unwrap_err().to_string();
    for role in [Role::Reader, Role::Agent, Role::Node, Role::Node] {
        authority.issue(&host, role, DAY).unwrap();
    }
    assert!(refusal(Role::Agent).contains("a node's folder"));

    authority.issue_master(&host, DAY).unwrap();
    let before = own();
    assert!([Role::Node, Role::Agent].map(refusal).iter().all(|why| why.contains("--master")));
    assert_eq!(own(), before);
    authority.issue_master(&host, DAY).unwrap();
    assert_ne!(own(), before);
}

#[test]
fn a_token_is_valid_only_as_it_was_signed() {
    let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [ours, theirs] = [&ours, &theirs].map(|root| Authority::create(root.path()).unwrap());
    let token = |by: &Authority, role| by.token(&"web".parse().unwrap(), role, DAY).unwrap();
    let (node, own) = (issue(&ours, "a1", Role::Node), token(&ours, Role::Reader));
    assert_eq!(node.verify_token(&own).unwrap().role, Role::Reader);
    assert_eq!(node.verify_token(&token(&theirs, Role::Reader)), None);

    let higher = token(&theirs, Role::Operator);
    let spliced =
        format!("{}.{}", higher.rsplit_once('.').unwrap().0, own.rsplit_once('.').unwrap().1);
    assert_eq!(node.verify_token(&spliced), None);
}

#[test]
fn a_revocation_covers_earlier_certificates_and_the_nodes_jobs() {
    let (root, job) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let authority = Authority::create(root.path()).unwrap();
    let old = issue(&authority, "a1", Role::Node);
    old.sign_job(&etl_job(), None, job.path()).unwrap();
    authority.revoke(&"a1".parse().unwrap()).unwrap();

    let new = issue(&Authority::open(root.path()).unwrap(), "a1", Role::Node);
    let revoked = |it: &Credentials| new.revoked.covers(it.identity.as_ref().unwrap());
    assert!(revoked(&old) && revoked(&Credentials::load(job.path()).unwrap()) && !revoked(&new));
}

#[test]
fn the_revocation_list_is_replaced_whole_by_one_writer_and_keeps_its_mode() {
    let root = tempfile::tempdir().unwrap();
    let authority = Authority::create(root.path()).unwrap();
    let revoke = |name: &str| authority.revoke(&name.parse().unwrap());
    let list = revoke("a1").unwrap();
    fs::set_permissions(&list, fs::Permissions::from_mode(0o640)).unwrap();
    let (first, old_file) = (fs::read_to_string(&list).unwrap(), fs::File::open(&list).unwrap());
    revoke("a2").unwrap();
    assert_eq!(std::io::read_to_string(old_file).unwrap(), first, "it was rewritten in place");
    assert!(fs::read_to_string(&list).unwrap().starts_with(&format!("{first}a2 ")));
    assert_eq!(list.metadata().unwrap().permissions().mode() & 0o777, 0o640);

    let other_writer = fs::File::open(list.parent().unwrap()).unwrap();
    other_writer.lock().unwrap();
    assert!(revoke("a3").unwrap_err().to_string().contains("try again"));
}

#[test]
fn a_job_that_starts_after_its_submitter_was_revoked_gets_a_revoked_certificate() {
    let (root, job) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let node = issue(&Authority::create(root.path()).unwrap(), "a1", Role::Node);
    std::fs::write(root.path().join("revoked"), "etl 2020-01-01T00:00:00Z").unwrap();
    let revoked = crate::revoked::Revoked::load(root.path()).unwrap();
    for (submitted, expected) in [(1_500_000_000, true), (1_600_000_000, false)] {
        node.sign_job(&etl_job(), Some(submitted), job.path()).unwrap();
        let identity = Credentials::load(job.path()).unwrap().identity.unwrap();
        assert_eq!(revoked.covers(&identity), expected);
    }
}
