//! Empties every account into messages for the agent.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tenantry_meter_link::CounterMap;
use tenantry_meter_link::messages::{Status, Update, WaitAttribution};
use tenantry_policy::Demand;

use super::desired_state::AppliedState;
use crate::account::{Account, AccountId, OWN};
use crate::registry::{self, LINGER};
use crate::{net, point, resource, thread};

type Accounts = HashMap<AccountId, Arc<Account>>;

/// All that has happened since the last call. It also moves threads and sockets to `map`.
pub fn collect(map: Option<&Arc<CounterMap>>, applied: &AppliedState) -> Vec<Update> {
    let accounts: Accounts = registry::sweep().into_iter().map(|one| (one.id, one)).collect();
    thread::collect_all(map, &accounts);
    net::collect_all(map);

    let (resources, points) = (resource::declared(), point::declared());
    let point_names: Vec<_> = points.iter().map(|(name, _)| *name).collect();
    let all = accounts.values().map(Arc::as_ref).chain([&*OWN]);
    let work = all.filter_map(|account| account.take(&resources, &point_names)).map(Update::Work);
    let mut updates: Vec<_> =
        work.chain(blame(&resources, &accounts).map(Update::WaitAttribution)).collect();
    updates.push(Update::Status(Status {
        serial: applied.serial,
        points: points.iter().map(|(name, counts_bytes)| ((*name).into(), *counts_bytes)).collect(),
        demands: demands(applied, &accounts).collect(),
    }));
    updates
}

fn blame(resources: &[&str], accounts: &Accounts) -> impl Iterator<Item = WaitAttribution> {
    let name = |id| if id == 0 { Some("") } else { accounts.get(&id).map(|one| one.label()) };
    resources.iter().enumerate().flat_map(move |(index, resource)| {
        resource::take_blame(index).into_iter().filter_map(move |((waiter, holder), wait)| {
            let (waiter, holder) = (name(waiter)?.into(), name(holder)?.into());
            Some(WaitAttribution {
                resource: (*resource).into(),
                waiter,
                holder,
                wait_ns: wait as u64,
            })
        })
    })
}

fn demands(applied: &AppliedState, accounts: &Accounts) -> impl Iterator<Item = (u64, f64)> {
    let mut covering_work = HashSet::new();
    for account in accounts.values().filter(|account| account.idle_for.load(Relaxed) < LINGER) {
        covering_work.extend(account.throttles().iter().map(Arc::as_ptr));
    }
    applied.throttles.iter().filter_map(move |(limit, (_, throttle))| {
        let demand = throttle.end_period();
        let is_here = demand != Demand::IDLE || covering_work.contains(&Arc::as_ptr(throttle));
        is_here.then_some((*limit, demand.rate()))
    })
}
