//! What each host is told about connections to servers that are split by client: a server's host
//! learns their callers, and a caller's host is asked to report all of them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tenantry_api::v1::Caller;
use tenantry_model::{Label, Workflow};
use tenantry_policy::{Instance, Seconds};

/// Agents report a connection in use every 20 seconds, so this outlasts one lost report.
const TTL: Seconds = 50.0;
/// A host with so many forgets the quarter that was paired longest ago.
const MAX_CONNECTIONS_PER_HOST: usize = 32_768;
const MAX_CLIENTS_PER_HOST: usize = 1024;
/// Of both kinds, on all hosts.
const MAX_ENTRIES: usize = 1_000_000;

/// Each entry has the time when it was last paired.
#[derive(Default)]
struct Host {
    connections: BTreeMap<u64, (Workflow, Seconds)>,
    clients: BTreeMap<Workflow, Seconds>,
    /// The two as of the last `publish`.
    callers: Vec<Caller>,
    wanted_clients: Vec<String>,
}

#[derive(Default)]
pub struct Callers {
    hosts: HashMap<Label, Host>,
    /// At least as many as there are.
    entries: usize,
}

impl Callers {
    /// Notes that `client` is at the other end of a split server's connection.
    pub fn add(&mut self, server_host: &Label, connection: u64, client: &Instance, now: Seconds) {
        let has_room = self.entries < MAX_ENTRIES;
        let connections = &mut self.hosts.entry(server_host.clone()).or_default().connections;
        if connections.contains_key(&connection) || has_room {
            let earlier = connections.insert(connection, (client.workflow.clone(), now));
            self.entries += usize::from(earlier.is_none());
        }
        if connections.len() > MAX_CONNECTIONS_PER_HOST {
            forget_oldest_quarter(connections);
        }

        let clients = &mut self.hosts.entry(client.host.clone()).or_default().clients;
        if clients.contains_key(&client.workflow)
            || has_room && clients.len() < MAX_CLIENTS_PER_HOST
        {
            self.entries += usize::from(clients.insert(client.workflow.clone(), now).is_none());
        }
    }

    /// Forgets what is old, and brings what hosts are told up to date. That changes nowhere else, so
    /// that a stream of new connections makes one new desired state for each call of this.
    pub fn publish(&mut self, now: Seconds) {
        self.hosts.retain(|_, host| {
            host.connections.retain(|_, (_, paired_at)| now < *paired_at + TTL);
            host.clients.retain(|_, paired_at| now < *paired_at + TTL);
            host.callers = by_workflow(&host.connections);
            host.wanted_clients = host.clients.keys().map(ToString::to_string).collect();
            !host.connections.is_empty() || !host.clients.is_empty()
        });
        self.entries = self.hosts.values().map(|it| it.connections.len() + it.clients.len()).sum();
    }

    /// The callers of the split servers on `host`.
    pub fn of(&self, host: &Label) -> &[Caller] {
        self.hosts.get(host).map_or(&[], |host| &host.callers)
    }

    /// The workflows on `host` that call a split server.
    pub fn clients_on(&self, host: &Label) -> &[String] {
        self.hosts.get(host).map_or(&[], |host| &host.wanted_clients)
    }
}

fn forget_oldest_quarter(connections: &mut BTreeMap<u64, (Workflow, Seconds)>) {
    let mut by_age: Vec<_> = connections.iter().map(|(number, (_, at))| (*at, *number)).collect();
    let (oldest, ..) =
        by_age.select_nth_unstable_by(connections.len() / 4, |a, b| a.0.total_cmp(&b.0));
    for (_, connection) in oldest {
        connections.remove(connection);
    }
}

fn by_workflow(connections: &BTreeMap<u64, (Workflow, Seconds)>) -> Vec<Caller> {
    let mut callers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (connection, (workflow, _)) in connections {
        callers.entry(workflow).or_default().push(*connection);
    }
    let callers = callers.into_iter();
    callers.map(|(of, connections)| Caller { workflow: of.to_string(), connections }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn web() -> (Label, Instance) {
        let client = Instance { workflow: "web".parse().unwrap(), host: "a".parse().unwrap() };
        ("db".parse().unwrap(), client)
    }

    #[test]
    fn renewing_changes_nothing_and_what_is_not_renewed_expires() {
        let (mut callers, (db, web)) = (Callers::default(), web());
        let mut pair = |connections: &[u64], now| {
            connections.iter().for_each(|one| callers.add(&db, *one, &web, now));
            callers.publish(now);
            Vec::from_iter(callers.of(&db).iter().flat_map(|it| it.connections.clone()))
        };
        assert_eq!(pair(&[4, 2], 0.0), [2, 4]);
        assert_eq!(pair(&[2], 20.0), [2, 4]);
        assert_eq!(pair(&[], TTL), [2]);
        assert!(pair(&[], 20.0 + TTL).is_empty() && callers.hosts.is_empty());
    }

    #[test]
    fn a_full_host_makes_room_for_new_connections() {
        let (mut callers, (db, web)) = (Callers::default(), web());
        (0..MAX_CONNECTIONS_PER_HOST as u64).for_each(|one| callers.add(&db, one, &web, 0.0));
        (1 << 40..(1 << 40) + 2000).for_each(|one| callers.add(&db, one, &web, 1.0));
        callers.publish(1.0);
        let told = &callers.of(&db)[0].connections;
        assert!(told.len() <= MAX_CONNECTIONS_PER_HOST);
        assert_eq!(told.iter().filter(|one| **one >= 1 << 40).count(), 2000);
    }
}
