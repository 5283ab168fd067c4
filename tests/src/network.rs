//! Network namespaces, and veth links between them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Process, Run, eventually, fresh_name, sh, words};

/// A network of a test's own, with loopback up.
pub struct Namespace {
    name: String,
}

/// What the kernel has counted at an interface, from the IP header on.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// Bytes out.
    pub sent: f64,
    /// Bytes in.
    pub received: f64,
}

impl Namespace {
    /// Makes one.
    pub fn make() -> Self {
        let namespace = Self { name: fresh_name() };
        sh(format!("ip netns add {0}; ip -n {0} link set lo up", namespace.name)).ok();
        namespace
    }

    /// What to put before a command to run it in here. `ip netns exec` would hide the cgroups.
    pub fn enter(&self) -> String {
        format!("nsenter --net={}", self.file())
    }

    /// The file that holds it.
    pub fn file(&self) -> String {
        format!("/run/netns/{}", self.name)
    }

    /// How many packets have entered its netfilter queues, or None if it has no queue.
    pub fn packets_queued(&self) -> Option<u64> {
        let path = "/proc/thread-self/net/netfilter/nfnetlink_queue";
        let queues = self.run_inside(|| std::fs::read_to_string(path)).unwrap_or_default();
        let last_id = |queue: &str| queue.split_whitespace().nth(7)?.parse::<u64>().ok();
        queues.lines().filter_map(last_id).reduce(|sum, packets| sum + packets)
    }

    /// Its links, queueing disciplines and nftables tables, as text.
    pub fn configuration(&self) -> String {
        sh(format!("{} sh -ec 'ip link; tc qdisc; nft list tables'", self.enter())).ok()
    }

    /// Joins this to `far`. The ends are 10.77.`number`.1 here and .2 there, and likewise
    /// fd77:`number`::1 and ::2. Both are called `link<number>`.
    pub fn join(&self, far: &Self, number: u8) {
        let mut script = format!(
            "ip -n {} link add link{number} type veth peer name link{number} netns {}",
            self.name, far.name
        );
        for (name, end) in [(&self.name, 1), (&far.name, 2)] {
            script += &format!(
                "\nip -n {name} -batch - <<END
                 address add 10.77.{number}.{end}/24 dev link{number}
                 address add fd77:{number}::{end}/64 dev link{number} nodad
                 link set link{number} up\nEND"
            );
        }
        sh(script).ok();
    }

    /// As [`Self::join`], and makes this the default gateway of `far`.
    pub fn join_as_gateway(&self, far: &Self, number: u8) {
        self.join(far, number);
        words("ip", &format!("-n {} route add default via 10.77.{number}.1", far.name)).ok();
    }

    /// Passes packets on from one link to another.
    pub fn forward(&self) {
        self.tune("ip_forward", 1);
    }

    /// Changes one of its own settings under `net.ipv4`.
    pub fn tune(&self, setting: &str, value: u32) {
        sh(format!("{} sh -c 'echo {value} > /proc/sys/net/ipv4/{setting}'", self.enter())).ok();
    }

    /// Lets no more than `rate` out by the link of this number, with 500 packets of queue.
    pub fn shape(&self, number: u8, rate: &str) {
        let script = format!(
            "ip -n {0} link set link{number} gso_max_segs 4 txqueuelen 500
             tc -n {0} qdisc add dev link{number} root handle 1: htb default 1
             tc -n {0} class add dev link{number} parent 1: classid 1:1 htb rate {rate} burst 64k cburst 64k quantum 9000",
            self.name
        );
        crate::as_owner(|| sh(script).ok());
    }

    /// Starts an iperf3 server in here.
    pub fn iperf3_server(&self) -> Process {
        self.iperf3_server_at(5201)
    }

    /// Likewise, on another port.
    pub fn iperf3_server_at(&self, port: u16) -> Process {
        // It would complain of every client that a test ends.
        let script = format!("exec {} iperf3 --server --port {port} 2> /dev/null", self.enter());
        let server = sh(script).start();
        self.await_listener(port);
        server
    }

    /// A script for an iperf3 client in here that runs until it is ended.
    pub fn iperf3_client(&self, arguments: &str) -> String {
        format!("exec {} iperf3 --time 600 --client {arguments} 2> /dev/null", self.enter())
    }

    /// Waits until something in here listens on a TCP port.
    pub fn await_listener(&self, port: u16) {
        let listening = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            fields[1].ends_with(&format!(":{port:04X}")) && fields[3] == "0A"
        };
        eventually("the server listens", || {
            ["tcp", "tcp6"].iter().any(|table| self.proc_net(table).lines().any(listening))
        });
    }

    /// An interface's counts, less the 14 bytes of each Ethernet header. Loopback counts none.
    pub fn traffic(&self, interface: &str) -> Traffic {
        let table = self.proc_net("dev");
        let line = table.lines().find_map(|line| line.trim().strip_prefix(interface));
        let counts: Vec<f64> =
            line.expect("an interface").split([':', ' ']).flat_map(str::parse).collect();
        let header = if interface == "lo" { 0.0 } else { 14.0 };
        Traffic { sent: counts[8] - header * counts[9], received: counts[0] - header * counts[1] }
    }

    /// Does `work` on a thread that enters it, which is far quicker than a process under emulation.
    pub fn run_inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || -> io::Result<T> {
            let namespace = File::open(self.file())?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Ok(work())
        };
        let outcome = std::thread::scope(|threads| threads.spawn(inside).join());
        outcome.expect("no panic").expect("a namespace to enter")
    }

    fn proc_net(&self, name: &str) -> String {
        self.run_inside(|| crate::read(format!("/proc/thread-self/net/{name}")))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        crate::audit::clean_up(format!("ip netns delete {}", self.name));
    }
}

/// Two namespaces, joined by `link0`.
pub struct Link {
    /// At 10.77.0.1 and fd77:0::1.
    pub near: Namespace,
    /// At 10.77.0.2 and fd77:0::2.
    pub far: Namespace,
}

impl Link {
    /// Makes both.
    pub fn make() -> Self {
        let (near, far) = (Namespace::make(), Namespace::make());
        near.join(&far, 0);
        Self { near, far }
    }

    /// Lets no more than `rate` out of the near end.
    pub fn shape(&self, rate: &str) {
        self.near.shape(0, rate);
    }

    /// The counts at the near end.
    pub fn traffic(&self) -> Traffic {
        self.near.traffic("link0")
    }
}
