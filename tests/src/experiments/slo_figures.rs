//! Figures 1, 6 and 7: who has an SLO, and who surges.

use super::slo::{SloExperiment, Surge};
use super::testbed::TestbedConfig;
use super::workload::Work::{Heavy, Light, Repair};
use super::workload::Workload;
use super::{Extent, Outcome};

const TWO_DISKS: TestbedConfig =
    TestbedConfig { workers: 2, has_scheduler: false, shared_link: None, has_fair_queue: false };

const READER: Workload =
    Workload { workflow: "reader", work: Light("read --size 8KiB --rate 100/s --push") };
pub const STATUS: Workload =
    Workload { workflow: "status", work: Light("stat --rate 400/s --push") };
const MKDIR: Workload = Workload { workflow: "mkdir", work: Light("mkdir --rate 400/s --push") };

const SCAN: Surge = Surge {
    workload: Workload {
        workflow: "scan",
        work: Heavy(&["read --size 4MiB --data 256MiB --clients 64"]),
    },
    point: "store.block-read",
};
const LISTINGS: Surge = Surge {
    workload: Workload { workflow: "lister", work: Heavy(&["list --clients 256"]) },
    point: "store.rpc",
};
const RENAMES: Surge = Surge {
    workload: Workload { workflow: "renamer", work: Heavy(&["rename --clients 1024"; 3]) },
    point: "store.rpc",
};

pub fn bottlenecks(extent: Extent) -> Outcome {
    let experiment = SloExperiment {
        title: "Figure 1: an 8 KiB reader beside 4 MiB reads, then listings, then renames",
        config: TWO_DISKS,
        victims: &[(READER, 50.0)],
        surges: &[SCAN, LISTINGS, RENAMES],
        seconds: 30,
        bystanders: &[],
    };
    experiment.run(extent)
}

pub fn three_slos(extent: Extent) -> Outcome {
    let experiment = SloExperiment {
        title: "Figure 6: three SLOs against three workflows that surge in turn",
        config: TWO_DISKS,
        victims: &[(READER, 50.0), (STATUS, 50.0), (MKDIR, 50.0)],
        surges: &[SCAN, LISTINGS, RENAMES],
        seconds: 30,
        bystanders: &[],
    };
    experiment.run(extent)
}

/// A renewal of a lease takes the same way through the name node as a heartbeat, and a client can time it.
pub fn heartbeats(extent: Extent) -> Outcome {
    const fn heartbeats(load: &'static str) -> [(Workload, f64); 1] {
        [(Workload { workflow: "heartbeats", work: Light(load) }, 50.0)]
    }
    let full = SloExperiment {
        title: "Figure 7, first half: heartbeats against renames and listings",
        config: TestbedConfig::default(),
        victims: &const { heartbeats("renew --rate 400/s --push") },
        surges: &[RENAMES],
        seconds: 45,
        bystanders: &[Workload { workflow: "lister", work: Heavy(&["list --rate 50/s"]) }],
    };
    // An unoptimised name node serves a tenth as much.
    let short = SloExperiment {
        victims: &const { heartbeats("renew --rate 50/s --push") },
        surges: &[Surge {
            workload: Workload { workflow: "renamer", work: Heavy(&["rename --clients 512"]) },
            ..RENAMES
        }],
        bystanders: &[Workload {
            workflow: "lister",
            work: Heavy(&["list --entries 100 --rate 10/s"]),
        }],
        ..full
    };
    if extent.is_full() { full } else { short }.run(extent)
}

pub fn replication(extent: Extent) -> Outcome {
    let work = Repair(if extent.is_full() { 768 } else { 384 });
    let experiment = SloExperiment {
        title: "Figure 7, second half: reads against re-replication",
        config: TWO_DISKS,
        victims: &[(READER, 100.0)],
        surges: &[Surge {
            workload: Workload { workflow: "system/replication", work },
            point: "store.block-write",
        }],
        seconds: 25,
        bystanders: &[],
    };
    experiment.run(extent)
}
