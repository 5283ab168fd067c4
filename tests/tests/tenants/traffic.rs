//! Disk and network bytes by role.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::start_postgresql;

#[test]
fn each_role_is_charged_the_bytes_that_it_reads_writes_sends_and_receives() {
    let disk = Disk::make();
    let spec = PostgresqlSpec { mount: Some(&disk.mount), ..Default::default() };
    let (servers, mut server) = start_postgresql(spec);
    let [mut analytics, mut shop] =
        ["analytics", "shop"].map(|role| Postgresql::caller(role).connect(&servers.network));

    let (source, export) = (disk.fill("source", 16), disk.mount.join("export"));
    let backend_io = format!("/proc/{}/io", analytics.task.unwrap());
    analytics.ask(&format!("select length(pg_read_binary_file('{source}'))"));
    let read_bytes = number_after(&read(backend_io), "read_bytes:");
    let lines = "select repeat('x', 999) from generate_series(1, 12000)";
    analytics.ask(lines);

    shop.ask(&format!("copy ({lines}) to '{}'", export.display()));
    shop.ask(&format!("select 1 -- {}", "x".repeat(8_000_000)));
    server.admin.ask("checkpoint");
    disk.sync();

    let truths = [
        ("pg/analytics", "pg/shop", "disk_read_bytes", read_bytes),
        ("pg/analytics", "pg/shop", "net_sent_bytes", 12e6),
        ("pg/shop", "pg/analytics", "disk_write_bytes", export.metadata().unwrap().len() as f64),
        ("pg/shop", "pg/analytics", "net_received_bytes", 8e6),
    ];
    let usage = Usage::settled(&servers.cluster, |usage| {
        truths.iter().all(|(role, _, field, truth)| usage.figure(role, field) > 0.95 * truth)
    });
    for (role, other, field, truth) in truths {
        assert_near(&format!("{field} of {role}"), usage.figure(role, field), truth, 0.1);
        assert!(usage.figure(other, field) < 0.05 * truth, "{other} has {field} too");
    }
}
