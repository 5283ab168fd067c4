//! What earlier releases have stored opens whole. See `tests/fixtures`.

use rustix::process::Signal;
use tenantry_tests::*;

const ADDED: &str = "/added";

/// Makes a fixture the first host's data folder, and returns what its release showed of it.
/// Its files count as new, since logs are kept for only a day.
fn unpack(fleet: &Fleet, name: &str) -> String {
    let unpack = r#"rm -rf "$0"/h1; tar -C "$0" --touch -xpzf "$1"; mv "$0"/data "$0"/h1"#;
    sh(unpack).arg(fleet.home()).arg(format!("fixtures/{name}.tar.gz")).ok();
    read(fleet.home().join("shown"))
}

/// Twice, since the first start converts files that the second has to read.
#[track_caller]
fn assert_opens_whole(fleet: &mut Fleet, shown: &str) {
    let (daemons, show) = ([MASTERS, WORKERS].concat(), read("fixtures/show.sh"));
    assert!(
        ["the nightly load", "\"late\"", "/user/ann/renamed", "hello"]
            .iter()
            .all(|it| shown.contains(it))
    );
    for is_first in [true, false] {
        daemons.iter().for_each(|kind| fleet.start(kind, 1));
        if !is_first {
            eventually("the new file is there", || {
                fleet.sh(format!("tenantry fs cat {ADDED}")).outcome().stdout == "new\n"
            });
        }
        let mut found = String::new();
        eventually("it shows the same", || {
            let lines = fleet.sh(&show).outcome().stdout;
            let old = lines.lines().filter(|line| !line.contains(ADDED));
            let now = String::from_iter(old.map(|line| format!("{line}\n")));
            if std::mem::replace(&mut found, now) != found {
                println!("{found}");
            }
            found == shown
        });
        fleet.sh(format!("echo new | tenantry fs put -f --replication 1 - {ADDED}")).ok();
        let attach =
            format!("attach --dir h1 -w new --cgroup {}", fleet.cgroup(1).child("new").path);
        fleet.sh(format!("tenantry {attach}; grep nightly h1/attachments.json")).ok();
        daemons.iter().rev().for_each(|kind| fleet.signal(kind, 1, Signal::TERM));
    }
}

#[test]
fn a_data_folder_of_the_first_release_opens_whole_embedded_and_in_etcd() {
    let mut fleet = Fleet::bare();
    fleet.is_embedded = true;
    let shown = unpack(&fleet, "6567280-embedded");
    assert_opens_whole(&mut fleet, &shown);

    fleet.is_embedded = false;
    let shown = unpack(&fleet, "6567280-etcd");
    for line in read(fleet.home().join("etcd-keys")).lines() {
        let (key, value) = line.split_once(' ').unwrap();
        sh(format!("echo {value} | base64 -d > value")).current_dir(fleet.home()).ok();
        fleet.etcd.control(1, &format!("put \"$(echo {key} | base64 -d)\" < value")).ok();
    }
    assert_opens_whole(&mut fleet, &shown);
}

#[test]
fn slow_a_data_folder_of_the_first_release_moves_to_etcd() {
    let mut fleet = Fleet::bare();
    let shown = unpack(&fleet, "6567280-embedded");
    assert_opens_whole(&mut fleet, &shown);
}
