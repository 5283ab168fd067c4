//! Finding out which of several name nodes leads.

use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use super::Connection;
use crate::wire::Nothing;
use crate::{Kind, Result, calls};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// For the next connection of this process to begin with.
static LAST_FOUND: Mutex<String> = Mutex::new(String::new());

/// Where a list of addresses had its leader last time.
pub fn guess(addresses: &str) -> &str {
    let last = LAST_FOUND.lock().unwrap_or_else(PoisonError::into_inner);
    addresses.split(',').min_by_key(|address| *address != *last).unwrap_or_default()
}

/// Asks all at once, since a partitioned one hangs. With no leader, prefers Denied, then Standby.
pub fn find(caller: &Connection) -> Result<String> {
    let (addresses, (answers, answered)) = (&caller.addresses, mpsc::channel());
    for address in addresses.split(',').map(String::from) {
        let mut name_node = caller.sibling_at(&address).with_timeout(PROBE_TIMEOUT);
        let answers = answers.clone();
        thread::Builder::new().name("probe".into()).spawn(move || {
            answers.send(name_node.call(calls::HA_STATUS, Nothing {}).map(|it| (address, it))).ok();
        })?;
    }
    drop(answers);
    let mut failures = Vec::new();
    for answer in answered {
        match answer {
            Ok((address, status)) if status.is_leader => {
                LAST_FOUND.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&address);
                return Ok(address);
            }
            Ok(_) => {
                failures.push(Kind::Standby.because(format!("no name node of {addresses} leads")))
            }
            Err(why) => failures.push(why),
        }
    }
    failures.sort_by_key(|why| (why.kind != Kind::Denied, why.kind != Kind::Standby));
    Err(failures.swap_remove(0))
}
