//! What one agent says of its pods and containers, checked.

use std::collections::BTreeMap;

use tenantry_api::v1::{Containers, LabelLimit};
use tenantry_kubernetes::Uid;
use tenantry_model::{AnyPoint, Label, Limit, Rate, Scope, Source, Workflow};

/// Of each kind, from one agent.
const MAX_ENTRIES: usize = 10_000;
const MAX_WARNINGS: usize = 100;
const MAX_WARNING_BYTES: usize = 1000;

#[derive(Default, PartialEq)]
pub struct Inventory {
    pub pods: BTreeMap<Uid, Workflow>,
    pub aliases: Aliases,
    /// Those of labels, with no IDs yet. They are all on the agent's own host.
    pub limits: Vec<Limit>,
    pub warnings: Vec<String>,
}

/// The workflows of Compose's containers, by the containers' own names.
#[derive(Clone, Default, PartialEq)]
pub struct Aliases(pub BTreeMap<Workflow, Workflow>);

impl Inventory {
    pub fn new(Containers { pods, aliases, limits, warnings }: Containers, host: &Label) -> Self {
        let name = |text: &str| Workflow::chosen(text).ok();
        let pods = pods.iter().filter_map(|(uid, it)| Some((uid.as_str().into(), name(it)?)));
        let aliases = aliases.iter().filter_map(|(alias, it)| name(alias).zip(name(it)));
        let limits = limits.iter().filter_map(|LabelLimit { workflow, point, rate }| {
            let point = AnyPoint::for_operator(point).ok()?;
            let rate = Rate::new(*rate, point.unit()).ok()?;
            let limit = Limit::new(name(workflow)?, point, Scope::Host(host.clone()), rate);
            Some(Limit { source: Source::Label, ..limit })
        });
        let warnings = warnings.iter().take(MAX_WARNINGS);
        let warnings = warnings
            .map(|it| format!("{host}: {}", &it[..it.floor_char_boundary(MAX_WARNING_BYTES)]));
        Self {
            pods: pods.take(MAX_ENTRIES).collect(),
            aliases: Aliases(aliases.take(MAX_ENTRIES).collect()),
            limits: limits.take(MAX_ENTRIES).collect(),
            warnings: warnings.collect(),
        }
    }
}

impl Aliases {
    /// The workflow that a name stands for, which may be a tenant inside such a container.
    pub fn resolve(&self, name: &Workflow) -> Workflow {
        let top = name.parts().next().unwrap_or_default();
        let full = self.0.get(top).map(|full| format!("{full}{}", &name.as_str()[top.len()..]));
        full.and_then(|full| full.parse().ok()).unwrap_or_else(|| name.clone())
    }
}
