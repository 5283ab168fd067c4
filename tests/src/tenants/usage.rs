//! The rows that Tenantry shows for servers and their tenants.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Connection;
use crate::{Cluster, assert_near, eventually, in_guest, margin};

/// How far a tenant may be from its truth.
const TENANT_MARGIN: f64 = 0.1;

/// The rows of the top two levels, which have no usage in common.
pub struct Usage(BTreeMap<String, Value>);

impl Usage {
    /// As they are now.
    pub fn of(cluster: &Cluster) -> Self {
        let name = |row: &Value| row["name"].as_str().expect("a name").to_owned();
        let parents = cluster.rows("").into_iter().map(|row| name(&row));
        let watched = parents.filter(|it| !["unattributed", "unwatched"].contains(&it.as_str()));
        let rows = watched.flat_map(|parent| cluster.rows(&format!("-w {parent}")));
        Self(rows.map(|row| (name(&row), row)).collect())
    }

    /// Once they are `as_expected`, or several reports later. Asserts that they add up to the CPU
    /// time of the agent's scope, so the load must have stopped.
    #[track_caller]
    pub fn settled(cluster: &Cluster, as_expected: impl Fn(&Self) -> bool) -> Self {
        let deadline = Instant::now() + Duration::from_secs(if in_guest() { 30 } else { 6 });
        let total_margin = if in_guest() { 0.03 } else { 0.01 };
        loop {
            let (usage, truth) = (Self::of(cluster), cluster.scope.cpu_seconds());
            let total: f64 = usage.0.keys().map(|name| usage.cpu_seconds(name)).sum();
            let is_settled = is_near(total, truth, total_margin) && as_expected(&usage);
            if is_settled || Instant::now() > deadline {
                for name in usage.0.keys().take(30) {
                    println!("  {name}: {:.3} s", usage.cpu_seconds(name));
                }
                assert_near("all rows", total, truth, total_margin);
                return usage;
            }
            sleep(Duration::from_millis(200));
        }
    }

    /// Asserts that these rows have these CPU times, and that all rows add up.
    #[track_caller]
    pub fn assert_charged(cluster: &Cluster, truths: &[(&str, f64)]) -> Self {
        let margin = margin(TENANT_MARGIN);
        let usage = Self::settled(cluster, |usage| {
            truths.iter().all(|(name, truth)| is_near(usage.cpu_seconds(name), *truth, margin))
        });
        for (name, truth) in truths {
            assert_near(name, usage.cpu_seconds(name), *truth, margin);
        }
        usage
    }

    /// Keeps a connection a little busy until its tenant has a row.
    #[track_caller]
    pub fn await_row(cluster: &Cluster, name: &str, connection: &mut Connection) {
        eventually(&format!("{name} has a row"), || {
            connection.ask(&connection.protocol.work(1));
            sleep(Duration::from_millis(100));
            Self::of(cluster).cpu_seconds(name) > 0.0
        });
    }

    /// A figure of a row, or 0 if there is none.
    pub fn figure(&self, name: &str, field: &str) -> f64 {
        self.0.get(name).and_then(|row| row[field].as_f64()).unwrap_or_default()
    }

    /// Its CPU time, likewise.
    pub fn cpu_seconds(&self, name: &str) -> f64 {
        self.figure(name, "cpu_seconds")
    }

    /// The rows below a server, without those of its own work and the one for overflow.
    pub fn tenants_of(&self, server: &str) -> Vec<&str> {
        let is_tenant = |name: &&str| {
            let part = name.strip_prefix(server).and_then(|rest| rest.strip_prefix('/'));
            part.is_some_and(|part| part != "other" && !part.starts_with("server:"))
        };
        self.0.keys().map(String::as_str).filter(is_tenant).collect()
    }
}

fn is_near(seen: f64, truth: f64, margin: f64) -> bool {
    (seen / truth - 1.0).abs() <= margin
}
