//! How soon each limit takes effect, and how closely it then holds, by the kernel's counts.

use std::time::Instant;

use serde_json::json;
use tenantry_tests::*;

use crate::report::Report;

pub fn run(report: &mut Report) {
    let cluster = Cluster::start();
    for point in Point::ALL {
        let (load, (typed, limit)) =
            (Load::start(point, &cluster.scope.child("etl")), point.modest_rate());
        let mut body = json!({"workflow": "etl", "rates": {point.name(): typed}});
        if let Some(disk) = load.disk() {
            (body["host"], body["device"]) = ("a1".into(), disk.name.as_str().into());
        }
        let mut curl = cluster.curl("POST", "/v1/limits");
        curl.args(["--header", "Content-Type: application/json", "--data", &body.to_string()]);
        let cli = cluster.tenantry(&format!("limit set etl {}", load.limit_flags()));

        for (way, mut command) in [("CLI", cli), ("curl", curl)] {
            let what = format!("{} {typed} by {way}", point.name());
            eventually("the load runs free", || load.runs_free());
            let began = Instant::now();
            command.ok();
            // Half a second has room for the burst, and shows a free load to be far above it.
            let mut effective_at = began.elapsed();
            while load.rate_over(0.5) > 2.0 * limit && effective_at.as_secs() < 10 {
                effective_at = began.elapsed();
            }
            report.at_most(
                &format!("{what}: takes effect after"),
                effective_at.as_secs_f64(),
                2.0,
                "s",
            );
            report.error(&format!("{what}: error over 10 s"), load.rate_over(10.0), limit, 5.0);
            cluster.tenantry("limit clear etl").ok();
        }
    }
}
