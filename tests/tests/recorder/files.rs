//! Other programs read what an agent has recorded, and it needs no controller for that.

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn duckdb_finds_the_kernels_cpu_time_in_what_was_recorded_with_no_controller() {
    let mut cluster = Cluster::start();
    cluster.end_controller(Signal::KILL);
    let etl = cluster.scope.child("etl");
    etl.sh("exec tenantry-workload spin 3 0.3").ok();
    cluster.agents[0].end(Signal::TERM);

    let sql = |query: &str| python(cluster.dir(), "sql.py", "").arg(query).json();
    let table = |name: &str| format!("'recorder/series/v1/1s/*/{name}.parquet'");
    let recent = "end_time > now() - interval 5 minutes and start_time < end_time";
    let rows = sql(&format!(
        "select sum(cpu_us) / 1e6 from {} where workflow = 'etl' and {recent}",
        table("usage")
    ));
    assert_near("its CPU time", rows[0][0].as_f64().unwrap(), etl.cpu_seconds(), 0.02);
    let rows = sql(&format!(
        "select distinct workflow from {} where cpu_pressure_bp >= 0",
        table("levels")
    ));
    assert_eq!(rows, serde_json::json!([["etl"]]));
}
