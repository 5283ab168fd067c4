//! A limited tenant and a free one that update the same row.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::{assert_no_slower, start};

const LIMIT: f64 = 0.2;

/// The heavy tenant does so many units of work while it has the row. The free one is measured for so
/// many seconds without the limit, and twice that with it. Returns the heavy one's cores then.
fn share_a_row(kind: Kind, units: u64, seconds: f64) -> f64 {
    let (servers, subject) = start(kind);
    let mut admin = subject.admin.connect(&servers.network);
    admin.ask(if kind == Kind::Mariadb { "create database shop" } else { "create schema shop" });
    admin.ask("create table shop.stock (id int primary key, sold int)");
    admin.ask("insert into shop.stock values (1, 0)");
    let update = "update shop.stock set sold = sold + 1 where id = 1";
    let transaction = ["begin", update, &subject.admin.protocol.work(units), "commit"];
    let heavy = Clients::start(&servers.network, &subject.heavy, &transaction, 0);
    let light = Clients::start(&servers.network, &[subject.light], &[update], 5);

    let free = light.latencies_over(seconds);
    set_limit(&servers.cluster, &subject.rows[0], LIMIT);
    let count = light.count();
    let cores = rate_over(2.0 * seconds, || heavy.server_seconds());
    println!("the limited tenant has {cores:.3} cores");
    assert_no_slower(&light.latencies_since(count), &free);

    servers.cluster.tenantry(&format!("limit clear {}", subject.rows[0])).ok();
    heavy.stop();
    light.stop();
    assert_eq!(
        admin.ask("select sold from shop.stock"),
        (heavy.count() + light.count()).to_string()
    );
    cores
}

#[test]
fn in_postgresql_the_free_role_is_no_slower() {
    // This includes the burst.
    assert_near("the limited role", share_a_row(Kind::Postgresql, 4, 1.5), LIMIT, 0.25);
}

#[test]
fn slow_in_mariadb_the_free_caller_is_no_slower() {
    assert_near("the limited caller", share_a_row(Kind::Mariadb, 4, 5.0), LIMIT, 0.1);
}

#[test]
fn slow_a_long_transaction_is_not_held_while_another_role_waits_for_its_row() {
    share_a_row(Kind::Postgresql, 150, 10.0);
}
