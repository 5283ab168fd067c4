//! What one agent says of its pods and containers, checked.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_api::v1::{Containers, LabelLimit};
use tenantry_kubernetes::Uid;
use tenantry_model::{Aliases, AnyPoint, Label, Limit, Rate, Scope, Source, Workflow};

/// Of each kind, from one agent.
const MAX_ENTRIES: usize = 32_768;
const MAX_WARNINGS: usize = 100;
const MAX_WARNING_BYTES: usize = 1000;

#[derive(Default, PartialEq)]
pub struct Inventory {
    pub pods: BTreeMap<Uid, Workflow>,
    /// The names above those: namespaces, labels and workloads.
    pub parents: BTreeSet<String>,
    pub namespaces: Vec<Workflow>,
    pub aliases: Aliases,
    /// Those of labels, with no IDs yet. They are all on the agent's own host.
    pub limits: Vec<Limit>,
    pub warnings: Vec<String>,
}

impl Inventory {
    pub fn new(
        Containers { pods, namespaces, aliases, limits, warnings }: Containers,
        host: &Label,
    ) -> Self {
        let name = |text: &str| Workflow::chosen(text).ok();
        let pods = pods.iter().filter_map(|(uid, it)| Some((uid.as_str().into(), name(it)?)));
        let limits = limits.iter().filter_map(|LabelLimit { workflow, point, rate }| {
            let point = AnyPoint::for_operator(point).ok()?;
            let rate = Rate::new(*rate, point.unit()).ok()?;
            let limit = Limit::new(name(workflow)?, point, Scope::Host(host.clone()), rate);
            Some(Limit { source: Source::Label, ..limit })
        });
        let warnings = warnings.iter().take(MAX_WARNINGS);
        let warnings = warnings
            .map(|it| format!("{host}: {}", &it[..it.floor_char_boundary(MAX_WARNING_BYTES)]));
        let pods: BTreeMap<Uid, Workflow> = pods.take(MAX_ENTRIES).collect();
        Self {
            parents: pods
                .values()
                .flat_map(|it| it.lineage().rev().skip(1))
                .map(Into::into)
                .collect(),
            pods,
            namespaces: namespaces.iter().filter_map(|it| name(it)).take(MAX_ENTRIES).collect(),
            aliases: Aliases::parse(aliases.iter().take(MAX_ENTRIES)),
            limits: limits.take(MAX_ENTRIES).collect(),
            warnings: warnings.collect(),
        }
    }
}
