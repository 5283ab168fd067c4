//! Which of several name nodes a connection in Hadoop's RPC should go to.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tenantry_rpc::{Client, Status};

use crate::Result;
use crate::control::HA_STATUS;

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// For the next connection of this process to begin with.
static LAST_FOUND: Mutex<String> = Mutex::new(String::new());

/// Where a list of addresses had its leader last time.
pub fn guess(addresses: &str) -> &str {
    let last = LAST_FOUND.lock().unwrap_or_else(PoisonError::into_inner);
    addresses.split(',').min_by_key(|address| *address != *last).unwrap_or_default()
}

/// The one that leads now.
pub fn find(addresses: &str) -> Result<String> {
    let name_nodes = Client::new(addresses, None).with_timeout(PROBE_TIMEOUT);
    name_nodes.call_blocking_checked(HA_STATUS, &(), |status| {
        status
            .is_leader
            .then_some(())
            .ok_or_else(|| Status::unavailable("this name node is a standby"))
    })?;
    let leader = name_nodes.address().to_string();
    LAST_FOUND.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&leader);
    Ok(leader)
}
