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
    // After the burst it may have a debt to pay, and get nothing. A window with part of each
    // can average out at the limit, so two in a row must be near it.
    let is_near = || (0.5 * cores..1.3 * cores).contains(&cores_over(0.5));
    eventually("it is held back", || (0..2).all(|_| is_near()));
}
