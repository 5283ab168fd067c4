//! Each request's use of the store is its workflow's, and obeys that workflow's limits.

use std::process::Command;

use rustix::process::Signal;
use tenantry_hdfs::calls;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::OnPath;
use tenantry_tests::*;

/// A store under an agent. Its clients are outside the agent's scope, so all that is counted is the
/// daemons' work.
struct MeteredStore {
    store: Store,
    cluster: Cluster,
    disk: Disk,
}

impl MeteredStore {
    fn start(data_nodes: usize, flags: &str) -> Self {
        let (cluster, disk) = (Cluster::start(), Disk::make());
        let store = Store::at((0..=data_nodes).map(|number| DaemonSpec {
            cgroup: Some(cluster.scope.child(&format!("store/{number}")).dir),
            folder: Some(if number == 0 {
                cluster.dir().into()
            } else {
                disk.mount.join(number.to_string())
            }),
            ..DaemonSpec::with(if number == 0 { flags } else { "" })
        }));
        store.fs("chmod 777 /").ok();
        Self { store, cluster, disk }
    }

    fn go(&self, user: &str, arguments: &str) -> Command {
        let mut command = self.store.go(arguments);
        command.env("HADOOP_USER_NAME", user);
        command
    }

    fn stored(&self) -> f64 {
        let sizes = sh("find \"$0\" -type f -regex '.*/[0-9]+' -printf '%s\\n' || true")
            .arg(&self.disk.mount)
            .ok();
        sizes.lines().map(|size| size.parse::<f64>().unwrap()).sum()
    }
}

fn settled_rate(counter: impl Fn() -> f64) -> f64 {
    rate_over(2.5, &counter);
    rate_over(6.0, &counter)
}

#[test]
fn usage_has_each_users_bytes_with_their_replicas() {
    let metered = MeteredStore::start(3, "--block-size 8MiB --workflow spark=etl");
    let (store, before) = (&metered.store, metered.disk.totals());
    let users = [("spark", "etl", 40.0 * MIB), ("web", "web", 12.0 * MIB)];
    let puts = users.map(|(user, _, size)| {
        store.sample(user, size as usize);
        metered.go(user, &format!("put {user} /{user}")).start()
    });
    assert!(puts.into_iter().all(|mut put| put.wait().success()));
    let written = metered.disk.totals().written - before.written;
    sh("find \"$0\" -type f -exec dd if={} iflag=nocache count=0 status=none \\;")
        .arg(&metered.disk.mount)
        .ok();
    metered.go("web", "get /spark copy").ok();

    let rows = metered.cluster.final_rows("", "disk_read_bytes");
    let of = |name: &str, field| figure(named(&rows, name), field);
    for ((_, name, size), read) in users.into_iter().zip([0.0, users[0].2]) {
        assert_near("written", of(name, "disk_write_bytes"), 3.0 * size, 0.05);
        assert_near("received", of(name, "net_received_bytes"), 3.0 * size, 0.05);
        assert_near("sent", of(name, "net_sent_bytes"), 2.0 * size + read, 0.05);
    }
    assert_near("read", of("web", "disk_read_bytes"), users[0].2, 0.05);
    assert_near(
        "at the disk",
        of("etl", "disk_write_bytes") + of("web", "disk_write_bytes"),
        written,
        0.05,
    );
    let resources = metered.cluster.tenantry("resources").ok();
    assert!(
        resources.contains("store.namespace") && resources.contains("store.handlers"),
        "{resources}"
    );
}

#[test]
fn slow_a_limit_on_writes_holds_across_three_nodes_and_spares_others() {
    let metered = MeteredStore::start(3, "--block-size 8MiB");
    metered.store.sample("big", 100 << 20);
    metered.cluster.limit("etl", "--point store.block-write=12MiB/s");
    let _put = metered.go("etl", "put big /big").start();
    assert_near("written", settled_rate(|| metered.stored()), 12.0 * MIB, 0.1);

    metered.store.sample("other", 20 << 20);
    let _other = metered.go("web", "put other /other").start();
    assert!(rate_over(2.0, || metered.stored()) > 24.0 * MIB);
}

#[test]
fn slow_a_limit_on_reads_holds_across_three_nodes() {
    let metered = MeteredStore::start(3, "--block-size 8MiB");
    metered.store.sample("big", 64 << 20);
    metered.store.fs("put big /big").ok();
    metered.cluster.limit("etl", "--point store.block-read=16MiB/s");
    let copies = Vec::from_iter((0..6).map(|copy| metered.store.scratch().join(copy.to_string())));
    let _gets =
        Vec::from_iter(copies.iter().map(|to| metered.go("etl", "get /big").arg(to).start()));
    let read = || copies.iter().flat_map(|copy| copy.metadata()).map(|it| it.len() as f64).sum();
    assert_near("read", settled_rate(read), 16.0 * MIB, 0.1);
}

#[test]
fn a_limit_on_calls_delays_them_and_spares_others() {
    let metered = MeteredStore::start(0, "");
    metered.cluster.limit("etl", "--point store.rpc=100/s");
    let names = Vec::from_iter((0..2000).map(|number| format!("/{number}")));
    let mut mkdir = metered.go("etl", "mkdir").args(names).start();
    let made = || {
        figure(&metered.store.fs("du -s --json / --user web").json()["entries"][0], "directories")
    };
    // This client looks before it makes each one.
    assert_near("calls", 2.0 * settled_rate(made), 100.0, 0.1);
    assert!(!mkdir.has_ended());
}

#[test]
fn slow_repair_is_a_workflow_that_obeys_one_limit_and_finishes() {
    let mut metered = MeteredStore::start(3, "--block-size 1MiB --dead-after 3s");
    metered.store.sample("big", 48 << 20);
    metered.store.fs("put big /big").ok();
    metered.cluster.limit("system/replication", "--point store.block-write=4MiB/s");
    let stored = metered.stored();
    metered.store.end(1, Signal::KILL);
    let folder = Some(metered.disk.mount.join("new"));
    metered.store.add(DaemonSpec {
        cgroup: Some(metered.cluster.scope.child("store/new").dir),
        folder,
        ..DaemonSpec::default()
    });

    eventually("the repair begins", || metered.stored() > stored);
    assert_near("repaired", settled_rate(|| metered.stored()), 4.0 * MIB, 0.1);
    eventually("it finishes", || {
        metered.store.block_locations("/big").iter().all(|nodes| nodes.len() == 3)
    });
    let rows = metered.cluster.final_rows("-w system", "disk_write_bytes");
    let repair = named(&rows, "system/replication");
    assert_near("written", figure(repair, "disk_write_bytes"), 48.0 * MIB, 0.05);
}

#[test]
fn slow_others_keep_a_share_when_a_protected_workflow_floods_the_name_node() {
    let metered = MeteredStore::start(0, "");
    let address = metered.store.url.trim_start_matches("hdfs://");
    // A summary checks each one's permissions.
    metered.store.fs("mkdir -p").args((0..1500).map(|number| format!("/{number}"))).ok();
    metered.cluster.apply_policy("kind = 'bottleneck-fair'\nworkflow.flood.protected = true", "");
    // In the second half, when the policy has had its say.
    let calls_of = |user| {
        let (mut connection, began) =
            (Connection::new(address, calls::NAME_NODE, user), std::time::Instant::now());
        let times = std::iter::repeat_with(|| {
            connection
                .call(calls::CONTENT_SUMMARY, OnPath { path: "/".into() })
                .map(|_| began.elapsed().as_secs())
                .unwrap()
        });
        times.take_while(|second| *second < 8).filter(|second| *second >= 4).count() as f64
    };
    let (flood, web) = std::thread::scope(|threads| {
        let flood = Vec::from_iter((0..48).map(|_| threads.spawn(|| calls_of("flood"))));
        let web = calls_of("web");
        (flood.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>(), web)
    });
    println!("flood: {flood}, web: {web}");
    assert!(
        web > 2.0 * flood / 48.0,
        "in one line with the flood's 48 callers it would get a 49th"
    );
}

#[test]
fn reads_over_loopback_are_no_service_of_the_network() {
    let MeteredStore { store, cluster, .. } = &MeteredStore::start(1, "--replication 1");
    store.fs("load read --data 4MiB --rate 50/s --for 2s").env("HADOOP_USER_NAME", "ann").ok();
    let sent = || cluster.rows("-w ann").first().map(|row| figure(row, "net_sent_bytes"));
    eventually("the reads are charged", || sent() > Some(0.5 * MIB));
    let waits = rows_in(&cluster.tenantry("explain ann --json").json(), "waits");
    let network = waits.iter().filter(|wait| wait["resource"] == "network");
    let served: f64 = network.map(|wait| figure(wait, "service_seconds")).sum();
    assert!(!waits.is_empty() && served < 0.02, "{waits:?}");
}
