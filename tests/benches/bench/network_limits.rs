//! Network limits over a grid of rates, connections, MTUs and directions, as applications see them.

use aya::sys::{Stats, enable_stats};
use comfy_table::{Table, presets};
use tenantry_tests::*;

use crate::probes::totals;
use crate::report::Report;

/// In Mbit/s, each with how many of its cells can run side by side on two cores.
const RATES: [(f64, usize); 5] = [(1.0, 12), (10.0, 12), (100.0, 4), (1000.0, 1), (2000.0, 1)];
const CONNECTIONS: [u32; 3] = [1, 16, 128];
/// A measurement spans this many bytes, so that one packet of 64 KiB is under 3% of it.
const LEAST_BYTES: f64 = 2.5e6;

struct Cell {
    megabits: f64,
    transfer: Transfer,
    seen: Transferred,
    /// What the agent took, for all the cells that ran together.
    cores: f64,
}

impl Cell {
    fn error(&self) -> f64 {
        100.0 * (self.seen.rate * 8e-6 / self.megabits - 1.0)
    }

    fn failed_lookups(&self) -> usize {
        self.seen.lookups.iter().filter(|time| time.is_none()).count()
    }

    fn slowest_ms(&self) -> f64 {
        1e3 * self.seen.small_times().last().expect("a request")
    }
}

pub fn run(report: &mut Report) {
    let cluster = Cluster::start();
    let mut cells = Vec::new();
    for (megabits, together) in RATES {
        let transfers = grid(megabits, &[Route::Routed, Route::Loopback], &CONNECTIONS);
        cells.extend(transfers.chunks(together).flat_map(|some| measure(&cluster, megabits, some)));
    }
    // Here the agent has a decision to make for every 1,500 bytes. Two cores cannot route a gigabit
    // of such packets even with no limit.
    for megabits in [100.0, 250.0] {
        let transfers = grid(megabits, &[Route::RoutedWithoutOffload], &[16]);
        cells.extend(transfers.chunks(1).flat_map(|one| measure(&cluster, megabits, one)));
    }
    print(&cells);

    let worst = |figure: fn(&Cell) -> f64| cells.iter().map(figure).fold(0.0, f64::max);
    report.at_most("greatest error of the rate", worst(|cell| cell.error().abs()), 5.0, "%");
    report.at_most("most connections that died", worst(|cell| cell.seen.died.into()), 0.0, "");
    report.at_most("most lookups that failed", worst(|cell| cell.failed_lookups() as f64), 0.0, "");
    report.at_most("slowest small request or lookup", worst(Cell::slowest_ms), 50.0, "ms");
}

/// What the probes take for a packet, by the kernel's own timing, as a limit comes nearer.
pub fn costs(_: &mut Report) {
    let (cluster, network) = (Cluster::start(), Namespace::make());
    let [redis, bulk] = ["redis", "bulk"].map(|name| cluster.scope.child(name));
    let _server = redis.sh(format!("exec {} redis-server --save ''", network.enter())).start();
    network.await_listener(6379);
    let _counting = enable_stats(Stats::RunTime).expect("root's right to time programs");
    let print = |situation: &str| {
        let before = totals(cluster.agents[0].id());
        redis.sh(format!("{} redis-benchmark -t get -n 100000", network.enter())).ok();
        let after = totals(cluster.agents[0].id());
        let each = ["net_out", "must_wait_out", "net_in", "must_wait_in"].map(|program| {
            let [time, runs] = [0, 1].map(|at| after[program][at] - before[program][at]);
            format!("{program} {:>4.0}", time / runs.max(1.0))
        });
        println!("{situation:<44} ns: {}", each.join("  "));
    };
    print("no limit");
    cluster.limit("redis", "--net-out 100Gbit/s --net-in 100Gbit/s");
    print("a limit that is out of reach");
    cluster.tenantry("limit clear redis").ok();
    cluster.tenantry("limit set bulk --net-out 1MB/s").ok();
    let _sink = network.iperf3_server();
    let _bulk = bulk.sh(network.iperf3_client("127.0.0.1")).start();
    eventually("the neighbour is queued", || network.packets_queued() > Some(0));
    print("no limit, beside a neighbour that is queued");
    cluster.limit("redis", "--net-out 300Mbit/s --net-in 300Mbit/s");
    print("a limit within reach, but not reached");
}

fn grid(megabits: f64, routes: &[Route], connections: &[u32]) -> Vec<Transfer> {
    let seconds = f64::max(3.0, LEAST_BYTES / (megabits * 125e3));
    let mut transfers = Vec::new();
    for &route in routes {
        for is_inbound in [false, true] {
            transfers.extend(connections.iter().map(|&connections| Transfer {
                route,
                is_inbound,
                connections,
                warm_up: f64::max(1.5, seconds / 4.0),
                seconds,
                is_bulk_only: false,
            }));
        }
    }
    transfers
}

fn measure(cluster: &Cluster, megabits: f64, transfers: &[Transfer]) -> Vec<Cell> {
    let names = Vec::from_iter((0..transfers.len()).map(|number| format!("cell{number}")));
    let mut limited = Vec::new();
    for (name, transfer) in names.iter().zip(transfers) {
        let point = if transfer.is_inbound { "net-in" } else { "net-out" };
        limited.push((*transfer, cluster.scope.child(name)));
        cluster.tenantry(&format!("limit set {name} --{point} {megabits}Mbit/s")).ok();
    }
    let agent_seconds = || cpu_seconds_of(cluster.agents[0].id());
    let before = agent_seconds();
    let outcomes = transfer_together(&limited);
    let cores = (agent_seconds() - before) / (transfers[0].warm_up + transfers[0].seconds);
    names.iter().for_each(|name| _ = cluster.tenantry(&format!("limit clear {name}")).ok());
    let cell = |(&transfer, seen)| Cell { megabits, transfer, seen, cores };
    transfers.iter().zip(outcomes).map(cell).collect()
}

fn print(cells: &[Cell]) {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header([
        "Mbit/s",
        "MTU",
        "direction",
        "connections",
        "error %",
        "died",
        "failed lookups",
        "slowest ms",
        "agent's cores",
    ]);
    for cell in cells {
        let mtu = match cell.transfer.route {
            Route::Loopback | Route::LoopbackV6 => "65536",
            Route::Routed => "1500",
            Route::RoutedWithoutOffload => "1500, no GSO",
        };
        table.add_row([
            cell.megabits.to_string(),
            mtu.into(),
            if cell.transfer.is_inbound { "in" } else { "out" }.into(),
            cell.transfer.connections.to_string(),
            format!("{:+.1}", cell.error()),
            cell.seen.died.to_string(),
            cell.failed_lookups().to_string(),
            format!("{:.1}", cell.slowest_ms()),
            format!("{:.2}", cell.cores),
        ]);
    }
    println!("{table}\n");
}
