//! Requests that pass through a proxy or a pooler.

use tenantry_tests::tenants::*;

use crate::checks::{assert_charged, assert_limited, start};

#[test]
fn slow_work_behind_nginx_is_charged_to_the_first_caller_and_limited() {
    let (servers, subject) = start(Kind::Proxy { keeps_alive: true });
    assert_charged(&servers, &subject, None);
    assert_limited(&servers, &subject);
}

#[test]
fn slow_so_it_is_with_a_new_connection_for_each_request() {
    let (servers, subject) = start(Kind::Proxy { keeps_alive: false });
    assert_charged(&servers, &subject, None);
    assert_limited(&servers, &subject);
}

#[test]
fn work_behind_pgbouncer_is_charged_to_the_first_caller() {
    let (servers, subject) = start(Kind::Pgbouncer);
    assert_charged(&servers, &subject, None);
}

#[test]
fn slow_a_caller_of_pgbouncer_is_limited() {
    let (servers, subject) = start(Kind::Pgbouncer);
    assert_limited(&servers, &subject);
}
