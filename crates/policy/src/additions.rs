//! Weights and targets from outside the policy file, such as annotations. The file has the last word.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::Workflow;

use crate::rules::DEFAULT_MAX_HOSTS;
use crate::{Kind, Rules, Sample, Spec, Target};

/// A workflow with less of a resource's load than this takes no part of its namespace's weight.
const BUSY_PART: f64 = 0.01;

/// What is added to the policy file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Additions {
    /// Of top-level workflows.
    pub weights: BTreeMap<Workflow, f64>,
    /// They are met also if the file has no `latency-slo`, or if there is no file.
    pub targets: BTreeMap<Workflow, Target>,
    /// Whether targets may come at any time. A fair policy then need not begin afresh for each.
    pub expects_targets: bool,
}

impl Additions {
    /// The rules to run, if there are any.
    pub fn to(&self, file: Option<&Rules>) -> Option<Rules> {
        let targets = self
            .targets
            .iter()
            .filter(|(workflow, _)| file.is_none_or(|file| file.why_no_target(workflow).is_none()));
        let has_targets = targets.clone().next().is_some();
        let mut rules = file.cloned().or_else(|| {
            let (kind, max_hosts) = (Kind::LatencySlo, DEFAULT_MAX_HOSTS);
            has_targets.then(|| Rules {
                kind,
                max_hosts,
                workflows: BTreeMap::new(),
                divided: BTreeMap::new(),
            })
        })?;
        if (has_targets || self.expects_targets) && rules.kind.fair_part() == Some(rules.kind) {
            // The file's own targets were not acted on.
            rules.workflows.values_mut().for_each(|spec| spec.target = None);
            rules.kind = match rules.kind {
                Kind::BottleneckFair => Kind::TargetsThenBottleneckFair,
                _ => Kind::TargetsThenDominantResourceFair,
            };
        }
        for (workflow, weight) in &self.weights {
            let spec = Spec { weight: *weight, ..Spec::default() };
            rules.workflows.entry(workflow.clone()).or_insert(spec);
        }
        for (workflow, target) in targets {
            let top = workflow.truncated(1);
            if file.is_none_or(|file| !file.names_one_below(top.as_str())) {
                rules.divided.insert(top, 1);
            }
            let spec = Spec { target: Some(*target), ..rules.spec(workflow) };
            rules.workflows.insert(workflow.clone(), spec);
        }
        Some(rules)
    }
}

impl Rules {
    /// Counts the busy children of the `divided` workflows in one host's sample, which is by subject.
    pub(crate) fn count_busy(&mut self, sample: &Sample) {
        if self.divided.is_empty() {
            return;
        }
        let mut busy: BTreeMap<&str, BTreeSet<&Workflow>> = BTreeMap::new();
        for resource in &sample.resources {
            let notable = BUSY_PART * resource.load();
            for user in resource.users.iter().filter(|user| !user.is_protected) {
                let children =
                    busy.entry(user.workflow.parts().next().unwrap_or_default()).or_default();
                children.extend((user.load > notable).then_some(&user.workflow));
            }
        }
        for (top, children) in busy {
            self.divided.get_mut(top).into_iter().for_each(|count| *count = children.len());
        }
    }

    /// Why a target cannot be added to these for a workflow.
    pub fn why_no_target(&self, workflow: &Workflow) -> Option<&'static str> {
        // Naming a child would make each child stand for itself, and void its ancestor's terms.
        let mut above = workflow.lineage().filter_map(|name| self.workflows.get(name));
        if self.kind == Kind::External {
            Some("an external policy runs")
        } else if above.any(|spec| spec.floor.is_some() || spec.target.is_some()) {
            Some("the operator's policy has a target or a floor that covers it")
        } else if self.names_one_below(workflow.as_str()) {
            Some("the operator's policy names work inside it")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(file: Option<&str>, with_target: bool) -> Option<Rules> {
        let pod = (Workflow::sanitized("shop/cart/a"), Target::p99(0.025));
        let additions = Additions {
            weights: [(Workflow::sanitized("shop"), 3.0)].into(),
            targets: with_target.then_some(pod).into_iter().collect(),
            expects_targets: false,
        };
        additions.to(file.map(|text| toml::from_str(text).unwrap()).as_ref())
    }

    fn weight(rules: &Rules, name: &str) -> f64 {
        rules.spec(&rules.subject(&Workflow::sanitized(name))).weight
    }

    #[test]
    fn a_target_needs_no_file_and_a_weight_starts_nothing() {
        assert_eq!(rules(None, false), None);
        let rules = rules(None, true).unwrap();
        assert_eq!((rules.kind, rules.targets().count()), (Kind::LatencySlo, 1));
        assert_eq!(
            ["shop/batch/b", "shop/cart/a", "etl"].map(|it| weight(&rules, it)),
            [3.0, 3.0, 1.0]
        );
    }

    #[test]
    fn a_target_gives_its_namespace_no_more_weight_however_many_workloads_that_has() {
        let mut rules = rules(None, true).unwrap();
        let user =
            |(name, load)| crate::User { load, ..crate::User::new(Workflow::sanitized(name)) };
        let users =
            [("shop/a", 0.3), ("shop/b", 0.3), ("shop/idle", 0.001), ("etl", 0.3)].map(user);
        let mut sample = Sample::new("a1".parse().unwrap(), 0.0, 1.0);
        sample.resources.push(crate::Resource {
            name: "cpu".parse().unwrap(),
            threshold: 1.25,
            min_capacity: 1.0,
            min_full_load: 1.0,
            has_priority: true,
            users: users.into(),
            unwatched: Vec::new(),
        });
        rules.count_busy(&sample);
        assert_eq!(["shop/a", "shop/b", "etl"].map(|it| weight(&rules, it)), [1.5, 1.5, 1.0]);
    }

    #[test]
    fn a_fair_policy_gains_the_added_targets_alone() {
        let file = "kind = 'bottleneck-fair'\nworkflow.web.latency = '1s'";
        let rules = rules(Some(file), true).unwrap();
        assert_eq!(rules.kind, Kind::TargetsThenBottleneckFair);
        assert_eq!(Vec::from_iter(rules.targets().map(|it| it.0.as_str())), ["shop/cart/a"]);
    }

    #[test]
    fn the_file_has_the_last_word() {
        let weighted = rules(Some("kind = 'bottleneck-fair'\nworkflow.shop.weight = 2"), false);
        assert_eq!(weight(&weighted.unwrap(), "shop/cart/a"), 2.0);
        let file = "kind = 'latency-slo'\nworkflow.'shop/cart'.latency = '9ms'";
        let rules = rules(Some(file), true).unwrap();
        assert_eq!(Vec::from_iter(rules.targets().map(|it| it.0.as_str())), ["shop/cart"]);
    }
}
