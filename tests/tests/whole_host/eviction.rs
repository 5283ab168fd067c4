//! Who has evicted a database's working set, and how a target gets it back.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::scenarios::quantile;
use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::memory::allocate;

/// Of 8 KiB. Each has one row.
const PAGES: u32 = 14_000;
/// With the database's cache.
const AVAILABLE_MIB: f64 = 190.0;

/// PostgreSQL with a warm table on a slow disk, beside a light reader and a CPU hog.
struct Host {
    shop: Clients,
    server: Postgresql,
    _bystanders: [Process; 2],
    servers: Servers,
    balloon: Balloon,
    disk: Disk,
    _light_disk: NullDisk,
    _lru: Lru,
    oom_kills: f64,
}

impl Host {
    fn start(is_multi_generational: bool) -> Self {
        let (_lru, disk, light_disk) =
            (Lru::set(is_multi_generational), Disk::slow(), NullDisk::make(0));
        disk.set_fast(true);
        let mut servers = Servers::on(Cluster::start());
        servers.cluster.scope.account_memory();
        let settings =
            "shared_buffers = 1MB\nautovacuum = off\nmax_parallel_workers_per_gather = 0";
        let spec = PostgresqlSpec { settings, mount: Some(&disk.mount), ..Default::default() };
        let mut server = Postgresql::start(&mut servers, spec);
        server.admin.ask(&format!(
            "create unlogged table items with (fillfactor = 10) as \
             select repeat('x', 500) as text from generate_series(1, {PAGES})"
        ));
        server.admin.ask("vacuum freeze items");
        disk.sync();
        write("/proc/sys/vm/drop_caches", "3");

        let [light, hog] = ["light", "hog"].map(|name| servers.cgroup(name));
        let trickle = "while dd of=/dev/null bs=64k count=1 status=none; do sleep 1; done < \"$1\"";
        let _bystanders = [
            light.sh(trickle).arg(light_disk.node()).start(),
            hog.sh("exec tenantry-workload spin 900 0.4").start(),
        ];
        let query = format!(
            "select count(text) from items where ctid = any(array(\
             select format('(%s,1)', floor(random() * {PAGES}))::tid from generate_series(1, 12)))"
        );
        let callers = vec![Postgresql::caller("shop"); 2];
        let shop = Clients::start(&servers.network, &callers, &[&query], 60);
        let (balloon, oom_kills) = (Balloon::leaving(AVAILABLE_MIB), oom_kills());
        let mut host = Self {
            shop,
            server,
            _bystanders,
            servers,
            balloon,
            disk,
            _light_disk: light_disk,
            _lru,
            oom_kills,
        };
        host.warm_up();
        host
    }

    fn warm_up(&mut self) {
        self.disk.set_fast(true);
        (0..3).for_each(|_| _ = self.server.admin.ask("select count(*) from items"));
        self.disk.set_fast(false);
        let reading = rate_over(3.0, || self.disk.totals().read);
        assert!(reading < 0.1 * MIB, "it is not warm, and reads {reading} bytes a second");
    }

    fn cluster(&self) -> &Cluster {
        &self.servers.cluster
    }

    fn await_misses(&self) {
        eventually("it reads again", || rate_over(2.0, || self.disk.totals().read) > 0.25 * MIB);
    }

    fn assert_blamed(&self, culprit: &str) {
        self.await_misses();
        let pg = self.servers.cgroup("pg");
        let counts =
            || [self.disk.totals().read, 4096.0 * pg.memory_stat("workingset_refault_file")];
        let before = counts();
        sleep(Duration::from_secs(12));
        let [read, refaulted] = [0, 1].map(|at| (counts()[at] - before[at]) / MIB);
        println!("read {read:.1} MiB, of which the kernel calls {refaulted:.1} refaults");
        println!("{}", self.cluster().tenantry("explain pg --since 10s").ok());
        let share = share_of_cache(self.cluster(), "pg", culprit);
        println!("{culprit} has {:.0}% of the blame for cache", 100.0 * share);
        assert!(share >= 0.8 && share_of_cache(self.cluster(), "pg/shop", culprit) >= 0.8);
    }

    fn p90(&self, seconds: f64) -> f64 {
        quantile(self.shop.latencies_over(seconds), 0.9)
    }

    /// Returns the reader, once the target is met again.
    fn meet_target(&self, disk: &NullDisk, rules: &str) -> Process {
        // The reader takes CPU time too, so what can be had is measured while it evicts nothing.
        let backup = self.servers.cgroup("backup");
        backup.set_mib("memory.high", 24);
        let reader = disk.read_in(&backup);
        let warm = self.p90(8.0);
        write(backup.dir.join("memory.high"), "max");
        self.await_misses();
        eventually("most queries miss", || self.p90(3.0) > 2.5 * warm);
        let free = rate_over(5.0, || disk.read_bytes());
        let evicted = self.p90(5.0);
        let target = (warm * evicted).sqrt();
        println!("{}", self.cluster().tenantry("explain pg/shop --since 5s").ok());
        assert!(evicted > 2.0 * warm, "{evicted} against {warm}");
        let policy = format!(
            "kind = 'latency-slo'\n{rules}\n[workflow.'pg/shop']\nlatency = '{:.0}us'\npercentile = 90",
            target * 1e6
        );
        self.cluster().apply_policy(&policy, "");
        let decisions = || self.cluster().tenantry("decisions").ok();
        let began = std::time::Instant::now();
        while self.p90(5.0) > 0.85 * target {
            assert!(began.elapsed().as_secs() < 240, "it stays slow: {}", decisions());
        }
        let (took, before) = (began.elapsed(), disk.read_bytes());
        let met = self.p90(15.0);
        let kept = (disk.read_bytes() - before) / 15.0 / free;
        println!("{}", decisions());
        println!(
            "p90: warm {warm:.4} s, evicted {evicted:.4}, target {target:.4}, and {met:.4} after \
             {took:.0?}. The reader keeps {:.0}% of {:.1} MiB/s.",
            100.0 * kept,
            free / MIB
        );
        assert!(met <= target && kept >= 0.8);
        reader
    }
}

fn share_of_cache(cluster: &Cluster, waiter: &str, culprit: &str) -> f64 {
    let reply = cluster.tenantry(&format!("explain {waiter} --since 10s --json")).json();
    let wait = rows_in(&reply, "waits").into_iter().find(|wait| wait["resource"] == "cache");
    let behind = wait.map(|wait| rows_in(&wait, "behind")).unwrap_or_default();
    behind.iter().filter(|it| it["workflow"] == culprit).map(|it| figure(it, "share")).sum()
}

/// Each LRU gets a new database. The multi-generational one learns to spare pages that were missed.
fn is_blamed_under_both_lrus(evictor: &str, start: impl Fn(&Host, &Cgroup, &NullDisk) -> Process) {
    for is_multi_generational in [false, true] {
        println!("{evictor}; the LRU is multi-generational: {is_multi_generational}");
        let (disk, host) = (NullDisk::make(30), Host::start(is_multi_generational));
        let _evictor = start(&host, &host.servers.cgroup(evictor), &disk);
        host.assert_blamed(evictor);
        assert_eq!(oom_kills(), host.oom_kills);
    }
}

#[test]
fn slow_a_large_reader_is_blamed() {
    is_blamed_under_both_lrus("reader", |_, cgroup, disk| disk.read_in(cgroup));
}

#[test]
fn slow_a_writer_is_blamed() {
    is_blamed_under_both_lrus("writer", |_, cgroup, disk| disk.write_in(cgroup));
}

#[test]
fn slow_a_process_that_only_allocates_is_blamed() {
    let mib = || (available_mib() - 50.0) as u32;
    is_blamed_under_both_lrus("heap", |host, cgroup, _| allocate(host.cluster(), cgroup, mib()).0);
}

#[test]
fn slow_a_target_is_met_by_capping_the_readers_cache_until_it_ends() {
    // The multi-generational LRU of 6.12 evicts in bursts, from which the database recovers by itself.
    let (disk, host) = (NullDisk::make(30), Host::start(false));
    let (mut reader, backup) = (host.meet_target(&disk, ""), host.servers.cgroup("backup"));
    assert!(backup.bytes("memory.high").is_finite());
    host.balloon.deflate();
    let (heap, seconds) = allocate(host.cluster(), &backup, 200);
    assert!(seconds < 5.0);
    drop(heap);
    reader.end(Signal::KILL);
    eventually("the cap ends", || backup.bytes("memory.high").is_infinite());
    assert_eq!(oom_kills(), host.oom_kills);
}

#[test]
fn slow_a_target_is_met_by_protecting_the_database_from_a_reader_that_is_protected() {
    let (disk, mut host) = (NullDisk::make(30), Host::start(false));
    let (pg, scope) = (host.servers.cgroup("pg"), Cgroup::clone(&host.cluster().scope));
    pg.set_mib("memory.low", 4);
    let _reader = host.meet_target(&disk, "workflow.backup.protected = true");
    assert!(host.servers.cgroup("backup").bytes("memory.high").is_infinite());
    assert!(pg.bytes("memory.low") > 100.0 * MIB && scope.bytes("memory.low") > 100.0 * MIB);
    host.servers.cluster.agents[0].end(Signal::KILL);
    let lows = || [&pg, &scope].map(|cgroup| cgroup.bytes("memory.low"));
    eventually("the owner's protection is back", || lows() == [4.0 * MIB, 0.0]);
    assert_eq!(oom_kills(), host.oom_kills);
}

#[test]
fn a_scan_is_blamed_for_what_it_evicts_under_a_limit_that_is_shared() {
    let (disks, cluster) = ([30, 8].map(NullDisk::make), Cluster::start());
    cluster.scope.account_memory();
    cluster.scope.set_mib("memory.max", 48);
    let random = "exec fio --name=a --thread --rw=randread --bs=64k --size=32M --time_based \
                  --runtime=600 --norandommap --rate_iops=100 --filename=\"$1\" > /dev/null";
    let _db = cluster.scope.child("db").sh(random).arg(disks[1].node()).start();
    let _scan = disks[0].read_in(&cluster.scope.child("scan"));
    eventually("the scan is blamed", || {
        sleep(Duration::from_secs(2));
        share_of_cache(&cluster, "db", "scan") > 0.6
    });
    let waits = rows_in(&cluster.tenantry("explain db --json").json(), "waits");
    let remedy = |wait: &Value| wait["remedy"]["command"].to_string();
    assert!(waits.iter().any(|it| remedy(it).contains("limit set scan --memory ")), "{waits:?}");
}
