//! A name node that starts on an older journal, or on a damaged one.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use tenantry_tests::*;

fn block_ids(store: &Store, path: &str) -> BTreeSet<u64> {
    let findings = store.fs(&format!("fsck --all --json {path}")).json();
    let blocks = rows_in(&findings["details"][0], "blocks");
    blocks.iter().map(|block| block["id"].as_u64().unwrap()).collect()
}

#[test]
fn after_a_restore_no_block_has_a_lost_ones_id_and_the_lost_stay_until_they_are_given_up() {
    let mut store = Store::start(1, "--block-size 1KiB --replication 1");
    let [_, bobs] = ["ann", "bob"].map(|name| store.sample(name, 40 << 10));
    let backup = store.back_up();
    store.fs("put ann /ann").ok();
    let anns = block_ids(&store, "/ann");

    store.restore(&backup);
    store.fs("put bob /bob").ok();
    store.end(0, Signal::KILL);
    store.ensure_running(0);
    store.await_health();
    assert!(store.contents("/bob") == bobs);
    assert!(anns.len() == 40 && anns.is_disjoint(&block_ids(&store, "/bob")));

    assert_eq!(store.replicas(1).len(), 80);
    let metrics = store.metrics();
    assert!(metrics.contains("orphaned_bytes 40960\n"), "{metrics}");
    store.fs("safe-mode force-exit").ok();
    eventually("the lost file's replicas are gone", || store.replicas(1).len() == 40);
    assert!(store.contents("/bob") == bobs);
}

#[test]
fn a_damaged_journal_or_image_is_named_with_the_remedy_and_not_served() {
    let mut store = Store::start(0, "");
    store.fs("mkdir /in-the-image").ok();
    store.fs("checkpoint").ok();
    store.fs("mkdir /before").ok();
    store.fs("mv /before /in-the-journal").ok();
    store.end(0, Signal::KILL);

    for file in store.folder(0).join("name-node").read_dir().unwrap().map(|it| it.unwrap().path()) {
        let intact = fs::read(&file).unwrap();
        let name = intact.windows(7).position(|bytes| bytes == b"in-the-").unwrap();
        let mut flipped = intact.clone();
        flipped[name] ^= 1;
        for damaged in [&flipped[..], &intact[..name], &[]] {
            write(&file, damaged);
            let why = store.start_error();
            let names_it = why.contains(&format!("{} is damaged", file.display()));
            assert!(names_it && why.contains("tenantry restore"), "{why}");
            assert!(fs::read(&file).unwrap() == damaged);
        }
        write(&file, intact);
    }
    store.ensure_running(0);
    assert_eq!(store.fs("ls /").ok().matches("/in-the-").count(), 2);
}

#[test]
fn a_file_that_was_appended_to_after_its_backup_can_be_recovered() {
    let mut store = Store::start(2, "--replication 2");
    let (first, more) = (store.sample("first", 1000), store.sample("more", 500));
    store.fs("put first /file").ok();
    let backup = store.back_up();
    store.fs("put --append more /file").ok();
    store.restore(&backup);
    store.fs("safe-mode leave").ok();
    assert_eq!(store.fs("fsck").outcome().code, Some(1));
    store.fs("recover /file").ok();
    eventually("it is whole", || store.fs("fsck").succeeds());
    assert!(store.contents("/file") == [first, more].concat());
}
