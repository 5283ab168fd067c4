//! `tenantry fs`, and the store under `tenantry up`.

use rustix::process::Signal;
use tenantry_tests::*;

#[track_caller]
fn refused(store: &Store, arguments: &str, words: &str) {
    let outcome = store.fs(arguments).outcome();
    assert!(outcome.code == Some(1) && outcome.stderr.contains(words), "{outcome:?}");
}

#[test]
fn a_folder_goes_in_and_comes_out_the_same() {
    let store = Store::start(1, "--block-size 64KiB --replication 1");
    std::fs::create_dir_all(store.scratch().join("in/empty")).unwrap();
    for (name, size) in [("in/none", 0), ("in/whole", 128 << 10), ("in/ré %3F #?&", 200_001)] {
        store.sample(name, size);
    }
    for step in ["mkdir -p /a/b", "put in /a/b", "mv /a/b/in /a/moved", "get /a/moved out"] {
        store.fs(step).ok();
    }
    sh("diff -r in out").current_dir(store.scratch()).ok();
    assert_eq!(store.fs("du -s --json /a").json()["entries"][0]["length_bytes"], 331_073);
    assert_eq!(store.fs("ls -R --json /a").json()["entries"].as_array().unwrap().len(), 6);

    refused(&store, "put in/none /a/moved/whole", "already exists; add -f");
    refused(&store, "get /a/moved/none out/whole", "already exists; add -f");
    refused(&store, "rm /a", "add -r");
    refused(&store, "cat /nothing", "does not exist");
    store.fs("rm -r /a").ok();
    eventually("the replicas are deleted", || store.replicas(1).is_empty());
}

#[test]
fn what_vanishes_below_the_given_path_is_skipped() {
    let store = Store::start(1, "");
    // The last go first, so that they are gone before a walk reaches them.
    let paths = Vec::from_iter((0..200).rev().map(|number| format!("/top/{number:03}"))).join(" ");
    for command in ["fsck", "ls -R", "du", "chmod -R 700"] {
        store.fs(&format!("mkdir -p {paths}")).ok();
        std::thread::scope(|threads| {
            let remover = threads.spawn(|| store.fs(&format!("rm -r {paths}")).ok());
            while !remover.is_finished() {
                store.fs(&format!("{command} /top")).ok();
            }
        });
        refused(&store, &format!("{command} /top/000"), "does not exist");
    }
}

#[test]
fn owners_and_quotas_hold_and_survive_a_checkpoint_and_a_kill() {
    let mut store = Store::start(1, "--block-size 1MiB --replication 1");
    let bytes = store.sample("file", 1_500_000);
    for step in [
        "mkdir /etl",
        "chown etl /etl",
        "quota /etl --names 4 --space 3MiB",
        "checkpoint",
        "chmod 700 /etl",
    ] {
        store.fs(step).ok();
    }
    store.fs("--user etl put file /etl/one").ok();
    store.end(0, Signal::KILL);
    store.ensure_running(0);
    store.await_health();

    assert!(store.contents("/etl/one") == bytes);
    refused(&store, "--user web cat /etl/one", "Permission denied: user=web");
    refused(&store, "--user etl quota /etl --clear", "no superuser");
    refused(&store, "--user etl put file /etl/two", "quota of /etl is exceeded");
    refused(&store, "--user etl setrep 3 /etl/one", "quota of /etl is exceeded");
    refused(&store, "--user etl mkdir -p /etl/a/b/c", "allows 4 names, not 5");
    assert_eq!(store.fs("ls --json /etl").json()["entries"].as_array().unwrap().len(), 1);
}

#[test]
fn acls_and_extended_attributes_are_set_shown_and_kept() {
    let mut store = Store::start(1, "");
    store.fs("mkdir /shared").ok();
    store.fs("setfacl --set user::rwx,group::r-x,other::---,user:ann:rwx /shared").ok();
    store.fs("setfacl -R -m user:bob:r-x,default:user:bob:rw-,default:user:ann:rwx /shared").ok();
    store.fs("--user ann put /etc/passwd /shared/file").ok();
    store.fs("--user ann chmod 640 /shared/file").ok();
    store.fs("--user ann setfattr -n user.origin -v 0xff00 /shared/file").ok();
    store.fs("checkpoint").ok();
    store.fs("setfattr -n trusted.note -v hello /shared/file").ok();
    store.end(0, Signal::KILL);
    store.ensure_running(0);
    store.await_health();

    assert!(store.fs("ls /shared").ok().contains("-rw-r-----+"));
    let acl = "user::rw-\nuser:ann:rwx  #effective:r--\nuser:bob:rw-  #effective:r--\n\
               group::r-x  #effective:r--\nmask::r--\nother::---\n";
    assert!(store.fs("getfacl /shared/file").ok().contains(acl));
    let attributes = store.fs("getfattr /shared/file").ok();
    assert!(attributes.contains("trusted.note=\"hello\"\nuser.origin=0s/wA=\n"), "{attributes}");
    assert!(!store.fs("--user bob getfattr /shared/file").ok().contains("trusted"));
    let may = |arguments: &str| store.fs(arguments).succeeds();
    assert!(may("--user bob cat /shared/file") && !may("--user eve cat /shared/file"));
    assert!(!may("--user bob put --append /etc/passwd /shared/file"));
    assert!(!may("--user bob setfacl -b /shared/file") && may("setfacl -b /shared/file"));
    assert!(!may("--user bob cat /shared/file"));
}

#[test]
fn up_runs_a_metered_store_and_finds_its_files_again() {
    let mut up = Up::start("--nodes 2");
    let (first, data_nodes) = (up.pids("name-node"), up.pids("data-node"));
    assert_eq!(data_nodes.len(), 2);
    up.tenantry("fs -w etl put clients/pom.xml /file").ok();
    eventually("it is charged", || up.tenantry("usage").ok().contains("etl"));

    signal(first[0], Signal::KILL);
    eventually("there is another name node", || up.pids("name-node") != first);
    eventually("the file is back", || {
        up.tenantry("fs cat /file").outcome().stdout == read("clients/pom.xml")
    });
    eventually("both nodes have reported", || {
        up.tenantry("fs fsck").ok().contains("0 with too few")
    });
    assert!(up.end(Signal::TERM).success());
    assert!(!data_nodes.into_iter().any(is_alive));
}
