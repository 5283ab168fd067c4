//! The `tenantry/` annotations of a pod or a namespace, or those labels of a container.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenantry_model::{Point, Rate};
use tenantry_policy::{Spec, Target};

use crate::quantity;

const PREFIX: &str = "tenantry/";
const WEIGHT: &str = "weight";
const LATENCY: &str = "latency";
const ALLOW_LATENCY: &str = "allow-latency";

const MAX_ERRORS: usize = 10;
/// A message quotes this many characters of a key or a value.
const MAX_QUOTED: usize = 64;

/// What they are on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Annotated {
    /// A pod.
    Pod,
    /// A namespace.
    Namespace,
    /// A container of Docker or Podman.
    Container,
}

/// What they say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Annotations {
    /// In base units, by the key without its prefix.
    values: BTreeMap<String, f64>,
    /// One message for each that is not valid.
    pub errors: Vec<String>,
}

impl Annotations {
    /// Reads ours among all of an object's. One that is not valid keeps its value from `before`.
    pub fn parse(all: &BTreeMap<String, String>, on: Annotated, before: Option<&Self>) -> Self {
        let mut parsed = Self::default();
        for (key, text) in all {
            let lower = key.to_ascii_lowercase();
            let Some(name) = lower.strip_prefix(PREFIX) else { continue };
            let value = value_of(name, text, on).map_err(|why| {
                if parsed.errors.len() < MAX_ERRORS {
                    let [key, text] = [key, text].map(|it| shortened(it));
                    parsed.errors.push(format!("{key}: {text:?} is ignored: {why}"));
                }
            });
            let value = value.ok().or_else(|| before?.values.get(name).copied());
            parsed.values.extend(value.map(|value| (name.to_owned(), value)));
        }
        parsed
    }

    /// Whether they state nothing.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The limits.
    pub fn limits(&self) -> impl Iterator<Item = (Point, Rate)> {
        self.values.iter().filter_map(|(name, value)| {
            let point = point_named(name)?;
            Some((point, Rate::new(*value, point.unit()).ok()?))
        })
    }

    /// A namespace's claim under a fair policy.
    pub fn weight(&self) -> Option<f64> {
        self.values.get(WEIGHT).copied()
    }

    /// A pod's latency target.
    pub fn target(&self) -> Option<Target> {
        self.values.get(LATENCY).copied().map(Target::p99)
    }

    /// Whether a namespace's pods may have targets.
    pub fn allows_targets(&self) -> bool {
        self.values.get(ALLOW_LATENCY) == Some(&1.0)
    }
}

fn point_named(name: &str) -> Option<Point> {
    Point::FOR_OPERATORS.into_iter().find(|point| point.name() == name)
}

fn value_of(name: &str, text: &str, on: Annotated) -> Result<f64, String> {
    if let Some(point) = point_named(name) {
        return quantity::parse(text, point).map(Rate::per_second).map_err(|why| why.to_string());
    }
    let value = match (name, on) {
        (LATENCY, Annotated::Pod) => Target::parse_seconds(text),
        (LATENCY, _) => Err("it goes on a pod"),
        (WEIGHT, Annotated::Namespace) => Spec::parse_weight(text),
        (ALLOW_LATENCY, Annotated::Namespace) => {
            let is_allowed = text.trim().to_ascii_lowercase().parse::<bool>();
            is_allowed.map(f64::from).map_err(|_| r#"write "true" or "false""#)
        }
        (WEIGHT | ALLOW_LATENCY, _) => Err("it goes on a namespace"),
        _ => {
            let others: &[&str] = match on {
                Annotated::Pod => &[LATENCY],
                Annotated::Namespace => &[WEIGHT, ALLOW_LATENCY],
                Annotated::Container => &[],
            };
            let known = [&Point::FOR_OPERATORS.map(Point::name), others].concat().join(", ");
            return Err(format!("there is no such key; after {PREFIX} comes one of {known}"));
        }
    };
    value.map_err(Into::into)
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_QUOTED).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)], on: Annotated, before: Option<&Annotations>) -> Annotations {
        let all = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        Annotations::parse(&all.collect(), on, before)
    }

    fn limits(annotations: &Annotations) -> Vec<String> {
        annotations.limits().map(|(point, rate)| format!("{} {rate}", point.name())).collect()
    }

    #[test]
    fn a_bad_value_keeps_the_last_good_one_until_the_key_is_removed() {
        let good = parse(&[("tenantry/CPU", "500m"), ("other/cpu", "?")], Annotated::Pod, None);
        assert_eq!((limits(&good), good.errors.len()), (vec!["cpu 0.5 cores".to_owned()], 0));

        let typo = [("tenantry/cpu", "5oom"), ("tenantry/disk-iops", "90")];
        let bad = parse(&typo, Annotated::Pod, Some(&good));
        assert_eq!(limits(&bad), ["cpu 0.5 cores", "disk-iops 90/s"]);
        assert!(bad.errors[0].starts_with(r#"tenantry/cpu: "5oom" is ignored"#), "{bad:?}");
        assert!(parse(&[], Annotated::Pod, Some(&bad)).is_empty());
    }

    #[test]
    fn a_pod_cannot_give_itself_a_weight_or_allow_itself_a_target() {
        let all = [
            ("tenantry/weight", "3"),
            ("tenantry/allow-latency", "True"),
            ("tenantry/latency", "25ms"),
        ];
        let read = |on| {
            let it = parse(&all, on, None);
            (it.weight(), it.allows_targets(), it.target().map(|it| it.seconds), it.errors.len())
        };
        assert_eq!(read(Annotated::Pod), (None, false, Some(0.025), 2));
        assert_eq!(read(Annotated::Namespace), (Some(3.0), true, None, 1));
    }

    #[test]
    fn errors_are_few_short_and_one_line_each() {
        let value = "\n\u{1b}".repeat(9999);
        let all = (0..99).map(|number| (format!("tenantry/cpu{number}"), value.clone())).collect();
        let errors = Annotations::parse(&all, Annotated::Pod, None).errors;
        assert_eq!(errors.len(), MAX_ERRORS);
        assert!(errors.iter().all(|it| it.len() < 1024 && !it.contains(char::is_control)));
    }
}
