//! One limit over two hosts. Each 10 s begins at the moment that demand moves.

use tenantry_tests::*;

use crate::report::Report;

pub fn run(report: &mut Report) {
    let hosts = TwoHosts::start();
    // A disk limit for a whole cluster would throttle this machine's own disks.
    for point in [Point::Cpu, Point::NetOut, Point::NetIn] {
        let loads = hosts.cgroups("etl").map(|cgroup| Load::start(point, &cgroup));
        hosts.cluster.limit("etl", &loads[0].limit_flags());
        for (phase, busy) in [
            ("both busy", [true, true]),
            ("the second falls idle", [true, false]),
            ("demand moves to the second", [false, true]),
            ("and back to the first", [true, false]),
        ] {
            loads.iter().zip(busy).for_each(|(load, is_busy)| load.set_busy(is_busy));
            let rate = rate_over(10.0, || loads.iter().map(Load::total).sum());
            report.error(&format!("{}, {phase}", point.name()), rate, point.modest_rate().1, 10.0);
        }
        hosts.cluster.tenantry("limit clear etl").ok();
    }
}
