//! The accounts of this process, in bounded number, and the limits that cover each.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use tenantry_model::Workflow as Name;

use crate::account::Account;
use crate::link_state;
use crate::throttle::Throttle;

/// While this many are in use, a new workflow counts as its nearest ancestor, or else as `other`.
const MAX_ACCOUNTS: usize = 4096;
/// For this many reports after its last work, a workflow counts as being here.
pub const LINGER: u32 = 100;

static REGISTRY: LazyLock<RwLock<Registry>> = LazyLock::new(RwLock::default);

#[derive(Default)]
struct Registry {
    accounts: HashMap<Name, Arc<Account>>,
    rules: Rules,
}

#[derive(Default)]
pub struct Rules {
    pub throttles: HashMap<Name, Vec<Arc<Throttle>>>,
    pub protected: Vec<Name>,
}

impl Rules {
    fn covering(&self, name: &Name) -> Vec<Arc<Throttle>> {
        if self.protected.iter().any(|protected| protected.covers(name)) {
            return Vec::new();
        }
        name.lineage().filter_map(|name| self.throttles.get(name)).flatten().cloned().collect()
    }

    fn mention(&self, name: &Name) -> bool {
        self.throttles.contains_key(name) || self.protected.contains(name)
    }
}

impl Registry {
    fn open(&mut self, mut name: Name) -> Arc<Account> {
        if self.accounts.len() >= MAX_ACCOUNTS {
            // A workflow with a limit always gets room, or inventing names would be a way out of it.
            let lineage = (1..=name.parts().count()).rev().map(|depth| name.truncated(depth));
            name = { lineage }
                .find(|name| self.accounts.contains_key(name) || self.rules.mention(name))
                .unwrap_or_else(Name::other);
        }
        let account = self.accounts.entry(name).or_insert_with_key(|name| {
            let account = Account::new(Some(name.clone()));
            account.set_throttles(self.rules.covering(name));
            account.into()
        });
        account.clone()
    }

    fn sweep(&mut self) -> Vec<Arc<Account>> {
        let linger = if self.accounts.len() > MAX_ACCOUNTS / 2 { 0 } else { LINGER };
        let mut all = Vec::with_capacity(self.accounts.len());
        self.accounts.retain(|_, account| {
            let stays = Arc::strong_count(account) > 1 || account.idle_for.load(Relaxed) < linger;
            all.push(account.clone());
            stays
        });
        all
    }
}

pub fn find(name: &str) -> Option<Arc<Account>> {
    REGISTRY.read().accounts.get(name).cloned()
}

pub fn open(name: Name) -> Arc<Account> {
    let mut registry = REGISTRY.write();
    if registry.accounts.len() >= MAX_ACCOUNTS && !link_state::has_started() {
        registry.sweep();
    }
    registry.open(name)
}

/// Every account. Those that nobody uses any more are closed, and appear for the last time.
pub fn sweep() -> Vec<Arc<Account>> {
    REGISTRY.write().sweep()
}

pub fn set_rules(rules: Rules) {
    let mut registry = REGISTRY.write();
    for (name, account) in &registry.accounts {
        account.set_throttles(rules.covering(name));
    }
    registry.rules = rules;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_neither_grows_the_registry_nor_escapes_a_limit() {
        let mut registry = Registry::default();
        registry.rules.throttles.insert(Name::sanitized("etl"), Vec::new());
        let mut open = |name: &str| registry.open(Name::sanitized(name));
        let held: Vec<_> = (0..2 * MAX_ACCOUNTS).map(|job| open(&format!("{job}"))).collect();
        assert_eq!(
            ["7/a", "etl/a", "web"].map(|name| open(name).label().to_owned()),
            ["7", "etl", "other"]
        );
        assert_eq!(registry.accounts.len(), MAX_ACCOUNTS + 2);

        drop(held);
        registry.sweep();
        assert!(registry.accounts.is_empty());
    }
}
