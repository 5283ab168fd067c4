//! Runs `tenantry-workload transfer` over a network of its own.

use serde::Deserialize;

use crate::{Cgroup, Namespace, Run, scratch, sh, write};

/// What lies between a client and its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// IPv4 at an MTU of 65536.
    Loopback,
    /// IPv6 at an MTU of 65536.
    LoopbackV6,
    /// Links with an MTU of 1500 and a router, behind which a sender learns nothing of a queue.
    Routed,
    /// The same without segmentation offload, so that no packet exceeds the MTU.
    RoutedWithoutOffload,
}

/// Bulk transfers, and by default small requests and lookups beside them.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Where the servers are.
    pub route: Route,
    /// Whether the clients receive the bulk.
    pub is_inbound: bool,
    /// How many connections carry it.
    pub connections: u32,
    /// How long they run before the measurement.
    pub warm_up: f64,
    /// How long that takes.
    pub seconds: f64,
    /// Whether to leave out the small requests and the lookups.
    pub is_bulk_only: bool,
}

/// What the applications saw. Times are in seconds, and missing for what failed.
#[derive(Debug, Deserialize)]
pub struct Transferred {
    /// Bytes of payload a second.
    pub rate: f64,
    /// The bytes of each bulk connection, from its start.
    pub received: Vec<f64>,
    /// How many of those ended.
    pub died: u32,
    /// 200 bytes each way, on a connection that stays open.
    pub requests: Vec<Option<f64>>,
    /// The same, each on a new connection.
    pub handshakes: Vec<Option<f64>>,
    /// Calls of `getaddrinfo`.
    pub lookups: Vec<Option<f64>>,
}

impl Transferred {
    /// The times of all requests and lookups, in ascending order. A failure takes for ever.
    pub fn small_times(&self) -> Vec<f64> {
        let all = [&self.requests, &self.handshakes, &self.lookups].into_iter().flatten();
        let mut times: Vec<_> = all.map(|time| time.unwrap_or(f64::INFINITY)).collect();
        times.sort_by(f64::total_cmp);
        times
    }
}

impl Transfer {
    /// One sender on loopback, for two seconds.
    pub const BRIEF: Self = Self {
        route: Route::Loopback,
        is_inbound: false,
        connections: 1,
        warm_up: 1.0,
        seconds: 2.0,
        is_bulk_only: false,
    };

    /// Runs it with the clients in `cgroup`.
    pub fn run(&self, cgroup: &Cgroup) -> Transferred {
        let (namespaces, address) = self.route.make();
        let dir = scratch();
        let resolver = dir.path().join("resolv.conf");
        write(&resolver, format!("nameserver {address}\noptions attempts:1\n"));
        let Self { connections, warm_up, seconds, .. } = self;
        let script = format!(
            "[ -z \"$TENANTRY_TEST_VM\" ] || touch /etc/resolv.conf
             exec {} unshare --mount sh -ec 'mount --bind \"$0\" /etc/resolv.conf; exec \"$@\"' {} \
             tenantry-workload transfer {} {} {address} {connections} {warm_up} {seconds} {} {}",
            namespaces[0].enter(),
            resolver.display(),
            cgroup.dir.display(),
            namespaces[namespaces.len() - 1].file(),
            if self.is_inbound { "--inbound" } else { "" },
            if self.is_bulk_only { "--bulk-only" } else { "" },
        );
        serde_json::from_value(sh(script).json()).expect("the workload's figures")
    }
}

impl Route {
    /// The namespaces from the client's to the server's, and the server's address.
    fn make(self) -> (Vec<Namespace>, &'static str) {
        match self {
            Self::Loopback => return (vec![Namespace::make()], "127.0.0.1"),
            Self::LoopbackV6 => return (vec![Namespace::make()], "::1"),
            Self::Routed | Self::RoutedWithoutOffload => {}
        }
        let [near, router, far] = [(); 3].map(|()| Namespace::make());
        router.forward();
        for (end, number) in [(&near, 0), (&far, 1)] {
            router.join_as_gateway(end, number);
            if self == Self::RoutedWithoutOffload {
                sh(format!("{} ip link set link{number} gso_max_segs 1", end.enter())).ok();
            }
        }
        (vec![near, router, far], "10.77.1.2")
    }
}

/// Runs transfers side by side, each in its cgroup.
pub fn transfer_together(transfers: &[(Transfer, Cgroup)]) -> Vec<Transferred> {
    std::thread::scope(|threads| {
        let running: Vec<_> = transfers
            .iter()
            .map(|(transfer, cgroup)| threads.spawn(move || transfer.run(cgroup)))
            .collect();
        running.into_iter().map(|thread| thread.join().expect("a transfer")).collect()
    })
}
