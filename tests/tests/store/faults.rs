//! Nothing that was acknowledged is lost, whatever happens to the daemons, disks and links.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use tenantry_tests::*;

/// One more data node than a block has replicas, so that pipelines and blocks can be repaired.
const DAEMONS: usize = 5;

/// Each daemon has a volatile disk and a host of its own. The client is on the name node's.
struct FaultTest {
    client: Client,
    store: Store,
    disks: [Disk; DAEMONS],
    hosts: [Namespace; DAEMONS],
    seed: u64,
    rng: Rng,
}

/// `FaultClient.java`.
struct Client(Child, BufReader<ChildStdout>);

impl Client {
    fn send(&mut self, command: &str) -> Vec<u64> {
        let mut answer = String::new();
        writeln!(self.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.1.read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "the client has found a loss, and has said which");
        answer.split_whitespace().map(|count| count.parse().unwrap()).collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

type Fault = fn(&mut FaultTest);

const FAULTS: [(&str, Fault); 11] = [
    ("a data node is killed", |test| test.kill(1..DAEMONS)),
    ("the name node is killed", |test| test.kill(0..1)),
    ("one host loses its power", FaultTest::cut_one),
    ("all lose their power", |test| test.cut_power(&Vec::from_iter(0..DAEMONS))),
    ("the journal is torn", |test| test.cut_power(&[0])),
    ("a bit flips", FaultTest::flip),
    ("a disk fills up", FaultTest::fill),
    ("a data node is cut off", FaultTest::partition),
    ("the data nodes restart under open files", FaultTest::restart_under_open_files),
    ("an older backup is restored", FaultTest::restore),
    ("the journal is damaged", FaultTest::damage_journal),
];

impl FaultTest {
    fn begin(seed: u64) -> Self {
        let disks = [(); DAEMONS].map(|()| Disk::volatile());
        let hosts = [(); DAEMONS].map(|()| Namespace::make());
        hosts[0].forward();
        for (number, host) in hosts.iter().enumerate().skip(1) {
            hosts[0].join_as_gateway(host, number as u8);
        }
        sh(format!("{} ip address add 10.77.0.1/32 dev lo", hosts[0].enter())).ok();
        let store = Store::at((0..DAEMONS).map(|number| DaemonSpec {
            launcher: hosts[number].enter(),
            folder: Some(disks[number].mount.join("store")),
            cgroup: None,
            flags: match number {
                0 => "--listen 10.77.0.1:8020 --http 10.77.0.1:9870 --dead-after 3s --allow-plaintext".into(),
                _ => format!("--listen 10.77.{number}.2:9866 --scan-every 2s --allow-plaintext"),
            },
        }));
        // The data nodes read their token from the name node's folder.
        disks[0].sync();
        let mut java = store.java(&format!("FaultClient {} {seed}", store.url));
        let mut java = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(java.stdout.take().unwrap());
        Self { client: Client(java, answers), store, disks, hosts, seed, rng: Rng::with_seed(seed) }
    }

    fn run(&mut self, rounds: usize) {
        let mut totals = Vec::new();
        for (round, (name, fault)) in FAULTS.iter().cycle().take(rounds).enumerate() {
            println!("{}.{round}: {name}", self.seed);
            self.client.send("run");
            self.pause(300..900);
            fault(self);
            self.pause(100..400);
            (0..DAEMONS).for_each(|number| self.store.ensure_running(number));
            self.client.send("stop");
            self.store.await_health();
            totals = self.client.send("check");
            if self.rng.u8(..5) == 0 {
                self.store.fs("checkpoint").ok();
            }
        }
        println!("bytes and changes acknowledged, and operations failed: {totals:?}");
        assert!(totals[0] > 100_000 * rounds as u64 && totals[2] > 0, "nothing was at stake");
        eventually("every block has its replicas again", || {
            self.store.fs("fsck --json").json()["under_replicated_blocks"] == 0
        });
    }

    fn pause(&mut self, millis: std::ops::Range<u64>) {
        sleep(Duration::from_millis(self.rng.u64(millis)));
    }

    fn kill(&mut self, among: std::ops::Range<usize>) {
        self.store.end(self.rng.usize(among), Signal::KILL);
    }

    fn cut_one(&mut self) {
        let number = self.rng.usize(1..DAEMONS);
        self.cut_power(&[number]);
    }

    fn cut_power(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|number| signal(self.store.id(*number), Signal::KILL));
        numbers.iter().for_each(|number| self.disks[*number].cut_power());
        numbers.iter().for_each(|number| self.store.end(*number, Signal::KILL));
        numbers.iter().for_each(|number| self.disks[*number].restore_power());
    }

    /// With the client at rest, since it would soon delete the block.
    fn flip(&mut self) {
        self.client.send("stop");
        let mut thrice: Vec<(PathBuf, Vec<u8>)> = Vec::new();
        eventually("some block has three equal replicas", || {
            // Nobody repairs the replicas that a restore has left with no file.
            let files = self.store.fs("fsck --all --json").outcome().stdout;
            let all = (1..DAEMONS).flat_map(|number| self.store.replicas(number));
            let all =
                all.filter(|file| files.contains(file.file_name().unwrap().to_str().unwrap()));
            let all: Vec<_> =
                all.filter_map(|file| Some((file.clone(), std::fs::read(file).ok()?))).collect();
            let equal = |to: &(PathBuf, Vec<u8>)| {
                all.iter().filter(|it| it.0.file_name() == to.0.file_name() && it.1 == to.1).count()
            };
            thrice = all.iter().filter(|it| !it.1.is_empty() && equal(it) >= 3).cloned().collect();
            if thrice.is_empty() {
                ["check", "run", "stop"]
                    .into_iter()
                    .for_each(|command| _ = self.client.send(command));
            }
            !thrice.is_empty()
        });
        let (file, intact) = self.rng.choice(thrice).unwrap();
        let at = self.rng.usize(..intact.len());
        if let Ok(replica) = std::fs::File::options().write(true).open(&file) {
            replica.write_all_at(&[intact[at] ^ (1 << self.rng.u8(..8))], at as u64).unwrap();
        }
        self.client.send("check");
        eventually("the replica is replaced", || {
            std::fs::read(&file)
                .ok()
                .is_none_or(|now| now.get(at).is_none_or(|byte| *byte == intact[at]))
        });
    }

    fn fill(&mut self) {
        let filler = self.disks[self.rng.usize(..DAEMONS)].mount.join("filler");
        sh("fallocate --length 1G \"$0\" || cat /dev/zero >> \"$0\"").arg(&filler).outcome();
        self.pause(500..1500);
        std::fs::remove_file(filler).unwrap();
    }

    /// Any two of the four have a replica of each block.
    fn restart_under_open_files(&mut self) {
        ["stop", "check", "sync"].into_iter().for_each(|command| _ = self.client.send(command));
        (1..DAEMONS).for_each(|number| self.store.end(number, Signal::KILL));
        let back = self.rng.choose_multiple(1..DAEMONS, 2);
        back.into_iter().for_each(|number| self.store.ensure_running(number));
        self.client.send("peek");
    }

    /// With the client at rest, so that it knows what the backup has.
    fn back_up(&mut self) -> String {
        ["stop", "check", "mark"].into_iter().for_each(|command| _ = self.client.send(command));
        self.store.back_up()
    }

    fn restore(&mut self) {
        let backup = self.back_up();
        self.client.send("run");
        self.pause(50..500);
        self.client.send("stop");
        self.roll_back(&backup);
    }

    fn roll_back(&mut self, backup: &str) {
        self.store.restore(backup);
        // The replicas that it has lost are there for the next rounds, or are deleted.
        self.store
            .fs(if self.rng.u8(..4) == 0 { "safe-mode force-exit" } else { "safe-mode leave" })
            .ok();
        self.client.send("rollback");
        sh("rm -r \"$0\"/name-node.replaced-*").arg(self.store.folder(0)).ok();
    }

    /// The name node has to refuse, and its remedy to lose nothing.
    fn damage_journal(&mut self) {
        let backup = self.back_up();
        self.store.end(0, Signal::KILL);
        let files = self.store.folder(0).join("name-node").read_dir().unwrap();
        let journal = self.store.folder(0).join("name-node/journal");
        let head = std::fs::read(&journal).unwrap();
        // A crash can leave an image that the journal does not name.
        let is_used = |file: &PathBuf| {
            let name = file.file_name().unwrap().as_encoded_bytes();
            *file == journal || head.windows(name.len()).any(|bytes| bytes == name)
        };
        let used: Vec<_> = files.map(|file| file.unwrap().path()).filter(is_used).collect();
        let file = self.rng.choice(used).unwrap();
        let mut bytes = std::fs::read(&file).unwrap();
        // A journal's header says where its records end.
        let committed = || usize::from_le_bytes(head[24..32].try_into().unwrap());
        let at = self.rng.usize(if file == journal { 512..committed() } else { 0..bytes.len() });
        if self.rng.bool() {
            bytes[at] ^= 1 << self.rng.u8(..8)
        } else {
            bytes.truncate(at)
        }
        std::fs::write(&file, bytes).unwrap();
        let why = self.store.start_error();
        assert!(why.contains(&format!("{} is damaged", file.display())), "{why}");
        self.roll_back(&backup);
    }

    /// Sometimes for long enough that it is taken for dead.
    fn partition(&mut self) {
        let number = self.rng.usize(1..DAEMONS);
        let link = format!("{} ip link set link{number}", self.hosts[0].enter());
        sh(format!("{link} down")).ok();
        self.pause(500..5000);
        sh(format!("{link} up")).ok();
    }
}

#[test]
fn each_kind_of_fault_loses_nothing() {
    FaultTest::begin(1).run(FAULTS.len());
}

#[test]
fn slow_a_thousand_faults_lose_nothing() {
    // Side by side, since much of a round is waiting.
    std::thread::scope(|threads| {
        (2..6).for_each(|seed| _ = threads.spawn(move || FaultTest::begin(seed).run(250)));
    });
}

#[test]
fn a_file_is_closed_though_a_power_cut_has_taken_every_replica_of_its_flushed_block() {
    let mut test = FaultTest::begin(3);
    let replicas = |store: &Store| {
        let folders = (1..DAEMONS).map(|number| store.folder(number).join("blocks"));
        sh("find \"$0\" \"$@\" -name '*_*'").args(folders).ok().lines().count()
    };
    // A file system may happen to commit its journal before the cut.
    within(120.0, "a cut takes the new replicas", || {
        test.disks.iter().for_each(Disk::sync);
        let had = replicas(&test.store);
        test.client.send("abandon");
        assert!(replicas(&test.store) > had);
        test.cut_power(&Vec::from_iter(0..DAEMONS));
        let has = replicas(&test.store);
        (0..DAEMONS).for_each(|number| test.store.ensure_running(number));
        test.store.await_health();
        test.client.send("check");
        has == had
    });
}

#[test]
fn the_volatile_disk_keeps_what_was_flushed_and_not_the_rest() {
    let disk = Disk::volatile();
    let (kept, lost) = (disk.fill("kept", 1), disk.fill("lost", 1));
    let overwrite = |file, flags| {
        sh(format!("yes | dd of={file} bs=1M count=1 iflag=fullblock oflag=direct {flags}")).ok()
    };
    overwrite(&kept, "conv=notrunc,fsync");
    overwrite(&lost, "conv=notrunc");
    let holder = sh("exec unshare --mount sleep 60").start();
    eventually("another namespace has the mount", || {
        read(format!("/proc/{}/comm", holder.id())) == "sleep\n"
    });
    disk.cut_power();
    disk.restore_power();
    assert!(!read(kept).contains('\0'));
    assert!(read(&lost).contains('\0') && read(&lost).contains('y'));
}
