//! The table of the store's calls and data transfers, tried with its own client.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use tenantry_hdfs::calls::{self, DATA_NODE, NAME_NODE};
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::transfer::{Link, Operation, read_message};
use tenantry_hdfs::wire::set_safe_mode::Action;
use tenantry_hdfs::wire::{NodeAddress, OpResponse, SetSafeMode};
use tenantry_hdfs::{Kind, Result, control};
use tenantry_rpc::Client;
use tenantry_tests::*;

use super::*;

type Attempt = fn(&str) -> Result<()>;

macro_rules! table {
    ($($port:literal $protocol:ident $allowed:ident: $($method:ident)*;)*) => {
        [$($((stringify!($method), $allowed, (|user| {
            Connection::new(concat!("10.77.1.2:", $port), $protocol, user).call(calls::$method, Default::default()).map(drop)
        }) as Attempt),)*)*]
    };
}

macro_rules! grpc_table {
    ($($port:literal $allowed:ident: $($method:ident)*;)*) => {
        [$($((stringify!($method), $allowed, (|_| {
            Ok(Client::new(concat!("10.77.1.2:", $port), None).call_blocking(control::$method, &Default::default()).map(drop)?)
        }) as Attempt),)*)*]
    };
}

fn transfer(operation: Operation) -> Result<()> {
    let node = NodeAddress { ip: "10.77.1.2".into(), transfer_port: 9866, ..Default::default() };
    let mut link = Link::to(&node, Duration::from_secs(10))?;
    operation.write(&mut link.output)?;
    let outcome = read_message::<OpResponse>(&mut link.input)?.accepted().map(drop);
    assert!(outcome.is_err(), "a transfer needs a block token, whatever the role");
    outcome
}

fn attempts() -> Vec<(&'static str, Allowed, Attempt)> {
    let calls = table! {
        8020 NAME_NODE READ: ACL GET_XATTRS LIST_XATTRS BLOCK_SIZE BLOCK_STATISTICS CHECK_ACCESS CONTENT_SUMMARY DEFAULTS DELEGATION_TOKEN ENCLOSING_ROOT
            ENCRYPTION_ZONE ERASURE_CODING ERASURE_CODING_STATISTICS HA_STATE IS_CLOSED LINK_STATUS LIST LIST_NODES LOCATE
            LOCATED_STATUS MSYNC QUOTA_USAGE REPORT_BAD_BLOCKS SLOW_NODES STATISTICS STATUS;
        8020 NAME_NODE WRITE: ABANDON_BLOCK ADD_BLOCK ADD_NODES APPEND COMPLETE CONCAT CREATE DELETE FLUSH MAKE_DIRECTORIES
            NEW_STAMP RECOVER_LEASE RENAME RENAME_STRICTLY RENEW_LEASE SET_OWNER SET_PERMISSION SET_QUOTA SET_REPLICATION
            SET_TIMES TRUNCATE UPDATE_PIPELINE MODIFY_ACL REMOVE_ACL REMOVE_ACL_ENTRIES REMOVE_DEFAULT_ACL SET_ACL
            SET_XATTR REMOVE_XATTR;
        8020 NAME_NODE OPERATE: SAVE SET_SAFE_MODE;
        9867 DATA_NODE READ: VISIBLE_LENGTH;
    };
    let grpc = grpc_table! {
        8020 READ: HA_STATUS;
        8020 OPERATE: DECOMMISSION;
        8020 SERVE: REGISTER HEARTBEAT;
        9867 SERVE: INIT_RECOVERY UPDATE_REPLICA;
    };
    let known = sh(
        r#"cd ../storage-node/hdfs/src; grep -hoP '^    \K[A-Z_]+(?= = ")' calls.rs control.rs"#,
    )
    .ok();
    assert_eq!(known.lines().count(), calls.len() + grpc.len(), "the table lacks one of {known}");
    let others: [(_, _, Attempt); 5] = [
        ("asking for safe mode", READ, |user| {
            let request = SetSafeMode { action: Action::Get.into() };
            Connection::new("10.77.1.2:8020", NAME_NODE, user)
                .call(calls::SET_SAFE_MODE, request)
                .map(drop)
        }),
        ("a read", READ, |_| transfer(Operation::Read(Default::default()))),
        ("a digest", READ, |_| transfer(Operation::Digest(Default::default()))),
        ("a write", WRITE, |_| transfer(Operation::Write(Default::default()))),
        ("a copy", WRITE, |_| transfer(Operation::Copy(Default::default()))),
    ];
    calls.into_iter().chain(grpc).chain(others).collect()
}

/// A call that is let in mostly fails too, on its empty request.
fn is_admitted(outcome: Result<()>) -> bool {
    let Err(why) = outcome else { return true };
    assert!(!why.message.starts_with("no answer") && why.kind != Kind::NoSuchMethod, "{why}");
    !["has the role", "takes a certificate", "takes only TLS"]
        .iter()
        .any(|it| why.message.contains(it))
}

/// Returns the number of calls. From here on, this process has credentials.
pub fn try_all(fleet: &Fleet) -> usize {
    let (attempts, link) = (attempts(), fleet.home().join("current"));
    let callers = [&["plaintext", "nobody"][..], &ROLES].concat();
    let mut wrong = Vec::new();
    for who in &callers {
        if *who != "plaintext" {
            fs::remove_file(&link).ok();
            symlink(format!("tls/{who}"), &link).unwrap();
            tenantry_access::init(Some(&link)).and_then(|()| tenantry_access::reload()).unwrap();
        }
        for (name, allowed, attempt) in &attempts {
            let is_admitted = is_admitted(fleet.at_hub(|| attempt(who)));
            wrong.extend(
                (is_admitted != allowed.contains(who))
                    .then(|| format!("{name}: {who}: {is_admitted}")),
            );
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    callers.len() * attempts.len()
}
