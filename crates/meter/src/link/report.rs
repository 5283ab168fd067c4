//! Empties every account into messages for the agent.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tenantry_meter_link::Board;
use tenantry_meter_link::messages::{Blame, News, Status};
use tenantry_policy::Demand;

use super::orders::InForce;
use crate::account::{Account, AccountId, OWN};
use crate::registry::{self, LINGER};
use crate::{net, point, resource, thread};

type Accounts = HashMap<AccountId, Arc<Account>>;

/// All that has happened since the last call. It also moves threads and sockets to `board`.
pub fn gather(board: Option<&Arc<Board>>, in_force: &InForce) -> Vec<News> {
    let accounts: Accounts = registry::review().into_iter().map(|one| (one.id, one)).collect();
    thread::visit_all(board, &accounts);
    net::visit_all(board);

    let (resources, points) = (resource::declared(), point::declared());
    let point_names: Vec<_> = points.iter().map(|(name, _)| *name).collect();
    let all = accounts.values().map(Arc::as_ref).chain([&*OWN]);
    let work = all.filter_map(|account| account.take(&resources, &point_names)).map(News::Work);
    let mut news: Vec<_> = work.chain(blame(&resources, &accounts).map(News::Blame)).collect();
    news.push(News::Status(Status {
        orders: in_force.serial,
        points: points.iter().map(|(name, counts_bytes)| ((*name).into(), *counts_bytes)).collect(),
        demands: demands(in_force, &accounts).collect(),
    }));
    news
}

fn blame(resources: &[&str], accounts: &Accounts) -> impl Iterator<Item = Blame> {
    let name = |id| if id == 0 { Some("") } else { accounts.get(&id).map(|one| one.label()) };
    resources.iter().enumerate().flat_map(move |(index, resource)| {
        resource::take_blame(index).into_iter().filter_map(move |((waiter, holder), wait)| {
            let (waiter, holder) = (name(waiter)?.into(), name(holder)?.into());
            Some(Blame { resource: (*resource).into(), waiter, holder, wait_ns: wait as u64 })
        })
    })
}

fn demands(in_force: &InForce, accounts: &Accounts) -> impl Iterator<Item = (u64, f64)> {
    let mut covering_work = HashSet::new();
    for account in accounts.values().filter(|account| account.idle_for.load(Relaxed) < LINGER) {
        covering_work.extend(account.throttles().iter().map(Arc::as_ptr));
    }
    in_force.throttles.iter().filter_map(move |(limit, (_, throttle))| {
        let demand = throttle.review();
        let is_here = demand != Demand::IDLE || covering_work.contains(&Arc::as_ptr(throttle));
        is_here.then_some((*limit, demand.rate()))
    })
}
