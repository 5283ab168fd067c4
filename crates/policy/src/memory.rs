//! A host's memory, as a policy sees it.
//!
//! Memory is held, and not served at some rate. So it has no slowdown and no fair share, and is kept
//! apart from the resources that do.

use std::collections::BTreeMap;

use tenantry_model::{Label, Workflow};

use crate::Resource;

/// It is empty unless memory has been reclaimed lately. Sizes are in bytes.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The waits for reclaim, and for reading again what was evicted. A user's load is the part of
    /// the host's memory that it has lately taken.
    pub resources: Vec<Resource>,
    /// What each workflow holds and does.
    pub uses: BTreeMap<Workflow, MemoryUse>,
    /// All that the host has.
    pub total: f64,
    /// The part of that which is free.
    pub free: f64,
    /// The same, with what can be reclaimed without swap.
    pub available: f64,
}

/// One workflow's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryUse {
    /// What can be reclaimed without swap.
    pub cache: f64,
    /// The rest.
    pub unreclaimable: f64,
    /// What it allocates or reads in, in a second.
    pub charged: f64,
    /// The part of that which it reads again after an eviction.
    pub refaulted: f64,
    /// What its growth evicts in a second, from others who read theirs again.
    pub evicting: f64,
}

impl Memory {
    /// The resource of this name.
    pub fn resource(&self, name: &Label) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.name == *name)
    }

    /// All zeros for a workflow that is not known.
    pub fn use_of(&self, workflow: &Workflow) -> MemoryUse {
        self.uses.get(workflow).copied().unwrap_or_default()
    }

    /// Whether a workflow has lately taken memory, and may be throttled.
    pub fn can_be_capped(&self, workflow: &Workflow) -> bool {
        let mut users = self.resources.iter().filter_map(|resource| resource.user(workflow));
        users.any(|user| user.load > 0.0 && !user.is_protected)
    }

    /// See [`Sample::grouped`](crate::Sample::grouped).
    pub fn grouped(&self, rename: impl Fn(&Workflow) -> Workflow) -> Self {
        let mut uses: BTreeMap<_, MemoryUse> = BTreeMap::new();
        for (workflow, own) in &self.uses {
            let sum = uses.entry(rename(workflow)).or_default();
            sum.cache += own.cache;
            sum.unreclaimable += own.unreclaimable;
            sum.charged += own.charged;
            sum.refaulted += own.refaulted;
            sum.evicting += own.evicting;
        }
        let resources = self.resources.iter().map(|resource| resource.grouped(&rename)).collect();
        Self { resources, uses, ..*self }
    }
}
