//! CPU limits on a tenant.

use crate::{Cluster, Run, eventually};

/// Sets one, and waits until it is enforced. The agent must have seen the tenant.
#[track_caller]
pub fn set_limit(cluster: &Cluster, row: &str, cores: f64) {
    cluster.tenantry(&format!("limit set {row} --cpu {cores}")).ok();
    eventually(&format!("the limit on {row} is enforced"), || {
        cluster.limits().iter().any(|limit| limit["workflow"] == row && limit["enforced"] == true)
    });
}

/// Limits a tenant that takes far more than `cores`, and waits until it has used up its burst.
/// `cores_over` measures it for so many seconds.
#[track_caller]
pub fn hold_to(cluster: &Cluster, row: &str, cores: f64, cores_over: impl Fn(f64) -> f64) {
    eventually("it takes far more when it is free", || cores_over(0.3) > 1.5 * cores);
    set_limit(cluster, row, cores);
    await_held(cores, cores_over);
}

/// Waits until a tenant that wants more gets about `cores`.
#[track_caller]
pub fn await_held(cores: f64, cores_over: impl Fn(f64) -> f64) {
    // After the burst it may have a debt to pay, and get nothing. A window with part of each
    // can average out at the limit, so two in a row must be near it.
    let is_near = || (0.5 * cores..1.3 * cores).contains(&cores_over(0.5));
    eventually("it is held back", || (0..2).all(|_| is_near()));
}

/// No request has taken seconds, as one does if its tenant has to repay what it used while nothing
/// could hold it.
#[track_caller]
pub fn assert_no_stall(latencies: &[f64]) {
    let longest = latencies.iter().copied().reduce(f64::max).expect("a request");
    println!("the longest request took {longest:.2} s");
    assert!(longest < 3.0, "a request took {longest:.1} s");
}
