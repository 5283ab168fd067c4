//! The policy file.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use tenantry_model::{Statistic, Workflow, show_time};

pub(crate) const DEFAULT_MAX_HOSTS: usize = 100;
const DEFAULT_PERCENTILE: f64 = 99.0;
const DEFAULT_FLOOR: f64 = 0.02;
/// At one resource, the default floors are scaled down so that together they are no more than this.
const ALL_DEFAULT_FLOORS: f64 = 0.05;

/// A policy file that has been checked.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenRules")]
pub struct Rules {
    /// Which policy runs.
    pub kind: Kind,
    /// The most hosts on which it may throttle at once.
    pub max_hosts: usize,
    /// The workflows that the file names.
    pub workflows: BTreeMap<Workflow, Spec>,
    /// The top-level workflows whose children stand for themselves only for an added target's sake.
    /// Each has the number of busy children that share its weight on the host at hand.
    pub divided: BTreeMap<Workflow, usize>,
}

/// The policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WrittenKind")]
pub enum Kind {
    /// Holds back whoever keeps a workflow from its latency target.
    LatencySlo,
    /// Shares each overloaded resource by weight.
    BottleneckFair,
    /// Evens out the share that each workflow has of the resource that it uses most.
    DominantResourceFair,
    /// Leaves the choice to a program that calls the API.
    External,
    /// Meets the latency targets, and shares what is left of each overloaded resource.
    TargetsThenBottleneckFair,
    /// Meets the latency targets, and evens out the dominant shares of what is left.
    TargetsThenDominantResourceFair,
}

/// What the file says of one workflow.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenSpec")]
pub struct Spec {
    /// Its claim, relative to the others'.
    pub weight: f64,
    /// The part of a resource's load, from 0 to 1, below which it is not throttled.
    pub floor: Option<f64>,
    /// Whether it is never throttled.
    pub is_protected: bool,
    /// Its SLO.
    pub target: Option<Target>,
}

/// A latency that is not to be exceeded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    /// The latency.
    pub seconds: f64,
    /// Which figure it is for.
    pub statistic: Statistic,
}

impl Rules {
    /// The spec of a workflow. One that is not named has the defaults, and its part of the weight of
    /// its top-level ancestor.
    pub fn spec(&self, workflow: &Workflow) -> Spec {
        let own = self.workflows.get(workflow).copied().unwrap_or_else(|| {
            let top = workflow.parts().next().unwrap_or_default();
            let weight = self.workflows.get(top).map_or(1.0, |spec| spec.weight);
            let parts = self.divided.get(top).map_or(1, |busy| *busy.max(&1));
            Spec { weight: weight / parts as f64, ..Spec::default() }
        });
        let is_protected = |name| self.workflows.get(name).is_some_and(|spec| spec.is_protected);
        Spec { is_protected: workflow.lineage().any(is_protected), ..own }
    }

    /// The workflow as which a policy sees this one: its top-level ancestor. But a limit covers all
    /// children, so where the file names a child, each of the children stands for itself.
    pub fn subject(&self, workflow: &Workflow) -> Workflow {
        let opened = workflow.lineage().take_while(|name| self.names_one_below(name)).count();
        workflow.truncated(opened + 1)
    }

    /// Whether a throttle on this subject would be allowed, and would catch nobody else.
    pub fn may_throttle(&self, subject: &Workflow) -> bool {
        !self.protects(subject) && !self.names_one_below(subject.as_str())
    }

    /// Whether it is protected, or has a target that the policy acts on.
    pub fn protects(&self, subject: &Workflow) -> bool {
        let spec = self.spec(subject);
        spec.is_protected || (self.kind.has_targets() && spec.target.is_some())
    }

    /// The workflows that have an SLO.
    pub fn targets(&self) -> impl Iterator<Item = (&Workflow, Target)> {
        self.workflows.iter().filter_map(|(workflow, spec)| Some((workflow, spec.target?)))
    }

    pub(crate) fn names_one_below(&self, name: &str) -> bool {
        use std::ops::Bound::{Excluded, Unbounded};
        let later = self.workflows.range::<str, _>((Excluded(name), Unbounded));
        later
            .map_while(|(next, _)| next.as_str().strip_prefix(name))
            .any(|rest| rest.starts_with('/'))
    }
}

impl Target {
    /// For the 99th percentile.
    pub fn p99(seconds: f64) -> Self {
        Self { seconds, statistic: Statistic::Percentile(DEFAULT_PERCENTILE) }
    }

    /// Reads a latency such as `25ms`.
    pub fn parse_seconds(text: &str) -> Result<f64, &'static str> {
        Time::try_from(Value::Text(text.into())).map(|time| time.0)
    }
}

impl Spec {
    /// Reads a weight such as `2`.
    pub fn parse_weight(text: &str) -> Result<f64, &'static str> {
        let number = text.trim().parse().unwrap_or(f64::NAN);
        Weight::try_from(Value::Number(number)).map(|weight| weight.0)
    }

    /// The part of a resource's load that it keeps, if so many workflows are throttled there.
    pub fn floor_among(&self, throttled: usize) -> f64 {
        self.floor.unwrap_or(DEFAULT_FLOOR.min(ALL_DEFAULT_FLOORS / throttled as f64))
    }
}

impl Default for Spec {
    fn default() -> Self {
        Self { weight: 1.0, floor: None, is_protected: false, target: None }
    }
}

impl Kind {
    const SINGLE: [Self; 4] =
        [Self::LatencySlo, Self::BottleneckFair, Self::DominantResourceFair, Self::External];

    /// As in the file. Two are joined by a comma.
    pub fn name(self) -> &'static str {
        match self {
            Self::LatencySlo => "latency-slo",
            Self::BottleneckFair => "bottleneck-fair",
            Self::DominantResourceFair => "dominant-resource-fair",
            Self::External => "external",
            Self::TargetsThenBottleneckFair => "latency-slo,bottleneck-fair",
            Self::TargetsThenDominantResourceFair => "latency-slo,dominant-resource-fair",
        }
    }

    /// Whether it acts on latency targets.
    pub fn has_targets(self) -> bool {
        self != Self::External && self.fair_part() != Some(self)
    }

    /// The fair policy that it is or includes.
    pub fn fair_part(self) -> Option<Self> {
        match self {
            Self::BottleneckFair | Self::TargetsThenBottleneckFair => Some(Self::BottleneckFair),
            Self::DominantResourceFair | Self::TargetsThenDominantResourceFair => {
                Some(Self::DominantResourceFair)
            }
            Self::LatencySlo | Self::External => None,
        }
    }

    fn of_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let single = |name: &str| {
            let is_it = |kind: &Self| kind.name().eq_ignore_ascii_case(name.trim());
            let known = Self::SINGLE.into_iter().find(is_it);
            known
                .ok_or_else(|| format!("the kinds are {}", Self::SINGLE.map(Self::name).join(", ")))
        };
        let mut kinds = names.map(single).collect::<Result<Vec<_>, _>>()?;
        kinds.sort_by_key(|kind| *kind as u8);
        match kinds[..] {
            [kind] => Ok(kind),
            [Self::LatencySlo, Self::BottleneckFair] => Ok(Self::TargetsThenBottleneckFair),
            [Self::LatencySlo, Self::DominantResourceFair] => {
                Ok(Self::TargetsThenDominantResourceFair)
            }
            _ => Err("name one kind, or latency-slo and one of the two fair kinds".into()),
        }
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(names: &str) -> Result<Self, String> {
        Self::of_names(names.split(','))
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a kind in quotes, or a list of two")]
enum WrittenKind {
    One(String),
    List(Vec<String>),
}

impl TryFrom<WrittenKind> for Kind {
    type Error = String;

    fn try_from(written: WrittenKind) -> Result<Self, String> {
        match written {
            WrittenKind::One(name) => name.parse(),
            WrittenKind::List(names) => Self::of_names(names.iter().map(String::as_str)),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {}", self.statistic, show_time(self.seconds))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRules {
    /// `latency-slo`, `bottleneck-fair`, `dominant-resource-fair` or `external`; or a list of `latency-slo` and one fair kind.
    kind: Kind,
    /// The maximum number of hosts on which the policy throttles at once. [default: 100]
    max_hosts: Option<std::num::NonZeroUsize>,
    /// Settings by workflow. Quote a name that contains a dot, a colon or a slash.
    #[serde(default)]
    workflow: BTreeMap<Workflow, Spec>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSpec {
    /// The workflow's latency target (SLO), such as `"25ms"`.
    latency: Option<Time>,
    /// The percentile that the target applies to: 1 to 100, or `"mean"`. [default: 99]
    percentile: Option<Percentile>,
    /// The workflow's share, relative to other workflows: 0.001 to 1,000,000. [default: 1]
    weight: Option<Weight>,
    /// The share of a resource's load that it always keeps: from `"0.1%"`, and 100% for all workflows together. [default: `"2%"`, scaled]
    floor: Option<Floor>,
    /// Never throttle this workflow or its backends. [default: `false`]
    #[serde(default)]
    protected: bool,
}

impl TryFrom<WrittenRules> for Rules {
    type Error = String;

    fn try_from(written: WrittenRules) -> Result<Self, Self::Error> {
        let max_hosts = written.max_hosts.map_or(DEFAULT_MAX_HOSTS, Into::into);
        let rules = Self {
            kind: written.kind,
            max_hosts,
            workflows: written.workflow,
            divided: BTreeMap::new(),
        };
        if rules.kind.has_targets() && rules.targets().next().is_none() {
            return Err(
                "latency-slo needs a target: add [workflow.NAME] with latency = \"25ms\"".into()
            );
        }
        let is_lost = |(name, spec): &(&Workflow, &Spec)| {
            Spec { is_protected: false, ..**spec } != Spec::default()
                && rules.names_one_below(name.as_str())
        };
        if let Some((name, _)) = rules.workflows.iter().find(is_lost) {
            return Err(format!(
                "naming a child of {name} makes each child stand for itself, so give {name}'s latency, weight or floor to them"
            ));
        }
        if rules.workflows.values().filter_map(|spec| spec.floor).sum::<f64>() > 1.0 + 1e-9 {
            return Err("the floors add up to more than 100%".into());
        }
        Ok(rules)
    }
}

impl TryFrom<WrittenSpec> for Spec {
    type Error = &'static str;

    fn try_from(written: WrittenSpec) -> Result<Self, Self::Error> {
        if written.percentile.is_some() && written.latency.is_none() {
            return Err("a percentile needs a target, such as latency = \"25ms\"");
        }
        let statistic =
            written.percentile.map_or(Statistic::Percentile(DEFAULT_PERCENTILE), |one| one.0);
        Ok(Self {
            weight: written.weight.map_or(1.0, |weight| weight.0),
            floor: written.floor.map(|floor| floor.0),
            is_protected: written.protected,
            target: written.latency.map(|Time(seconds)| Target { seconds, statistic }),
        })
    }
}

/// Each value is checked by a type of its own, so that an error has the line of that value.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write a number, or text in quotes")]
enum Value {
    Number(f64),
    Text(String),
}

/// A length of time with its unit, in seconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Time(pub f64);

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Percentile(Statistic);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Weight(pub f64);

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Floor(f64);

impl TryFrom<Value> for Time {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        // In lower case, or a typed `25MS` would be no unit and `1M` a month.
        let time = match value {
            Value::Text(text) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
            Value::Number(_) => None,
        };
        let seconds =
            time.map(|time| time.as_secs_f64()).filter(|time| (1e-6..=3600.0).contains(time));
        seconds.map(Self).ok_or("write a time from 1us to 1h with its unit, such as \"25ms\"")
    }
}

impl TryFrom<Value> for Percentile {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let percent = match value {
            Value::Text(text) if text.trim().eq_ignore_ascii_case("mean") => {
                return Ok(Self(Statistic::Mean));
            }
            Value::Text(text) => text.trim().trim_start_matches(['p', 'P']).parse().ok(),
            Value::Number(percent) => Some(percent),
        };
        // Below 1 it is most likely a fraction, such as 0.99.
        let percent = percent.filter(|percent| (1.0..=100.0).contains(percent));
        let statistic = percent.map(|percent| Self(Statistic::Percentile(percent)));
        statistic.ok_or("a percentile is from 1 to 100, such as 99 or 99.9, or else \"mean\"")
    }
}

impl TryFrom<Value> for Weight {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Number(weight) if (0.001..=1e6).contains(&weight) => Ok(Self(weight)),
            _ => Err("a weight is a number from 0.001 to 1000000, such as 2"),
        }
    }
}

impl TryFrom<Value> for Floor {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let percent = match value {
            Value::Text(text) => {
                text.trim().strip_suffix('%').and_then(|it| it.trim().parse().ok())
            }
            Value::Number(_) => None,
        };
        let percent = percent.filter(|percent: &f64| (0.1..=100.0).contains(percent));
        percent.map(|percent| Self(percent / 100.0)).ok_or("a floor is from \"0.1%\" to \"100%\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Rules, String> {
        toml::from_str(text).map_err(|error| error.message().into())
    }

    #[test]
    fn letter_case_and_usual_spellings_do_not_matter() {
        let clean = "kind = 'latency-slo'\nworkflow.web = { latency = '2.5ms', percentile = 99 }";
        let typed =
            "kind = 'Latency-SLO'\nworkflow.web = { latency = '2500 US', percentile = 'P99' }";
        assert_eq!(parse(typed).unwrap(), parse(clean).unwrap());
    }

    #[test]
    fn a_target_kind_and_a_fair_kind_combine_in_either_order_and_nothing_else_does() {
        let kind = |kinds: &str| {
            parse(&format!("kind = {kinds}\nworkflow.web.latency = '1s'")).map(|rules| rules.kind)
        };
        for both in ["['latency-slo', 'bottleneck-fair']", "['Bottleneck-Fair', 'latency-slo']"] {
            assert_eq!(kind(both), Ok(Kind::TargetsThenBottleneckFair));
        }
        assert_eq!(kind("['latency-slo']"), Ok(Kind::LatencySlo));
        for bad in ["[]", "['latency-slo', 'external']", "['bottleneck-fair', 'bottleneck-fair']"] {
            assert!(kind(bad).unwrap_err().starts_with("name one kind"), "{bad}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for (spec, expected) in [
            ("latency = 25", "with its unit"),
            ("latency = '1s', percentile = 0.99", "from 1 to 100"),
            ("latency = '1s', floor = 0.1", "\"0.1%\""),
            ("latency = '1s', weight = 0", "a weight"),
            ("percentile = 99", "needs a target"),
            ("weight = 2", "needs a target"),
            (
                "latency = '1s' }\nworkflow.'web/batch' = { weight = 2",
                "each child stand for itself",
            ),
            ("latncy = '1s'", "unknown field"),
        ] {
            let error = parse(&format!("kind = 'latency-slo'\nworkflow.web = {{ {spec} }}"));
            assert!(error.as_ref().unwrap_err().contains(expected), "{spec}: {error:?}");
        }
    }

    #[test]
    fn naming_a_child_makes_its_siblings_subjects_and_shields_their_parent() {
        let rules = parse("kind = 'bottleneck-fair'\nworkflow.'etl/vip'.protected = true").unwrap();
        let names = ["web/1", "etl/a/1", "etl/vip/1", "etl"].map(Workflow::sanitized);
        let subjects = names.map(|name| rules.subject(&name));
        assert_eq!(subjects.each_ref().map(Workflow::as_str), ["web", "etl/a", "etl/vip", "etl"]);
        assert_eq!(subjects.map(|one| rules.may_throttle(&one)), [true, true, false, false]);
    }
}
