//! Waits step by step, and the limits that were in force.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tenantry_api::v1::{RecordedLimit, StepWait};
use tenantry_model::{AnyPoint, Label, Workflow};

use super::{Coverage, present, renaming};
use crate::blame::seen_from;
use crate::store::Reader;
use crate::tables::{BLAME, LIMITS, MEMORY, STALLS, WAITS, amount_scale};

/// One host names this many, and the controller chooses among those of all.
const MAX_NAMED: usize = 16;

/// Microseconds for each step, by the kind and the name of a `TimelineRow`.
struct Layers {
    steps: usize,
    waits: HashMap<(&'static str, Option<String>), Vec<f64>>,
}

impl Layers {
    fn add(&mut self, kind: &'static str, name: Option<&str>, step: u32, wait: f64) {
        let waits = self.waits.entry((kind, name.map(Into::into)));
        waits.or_insert_with(|| vec![0.0; self.steps])[step as usize] += wait;
    }
}

/// Those of one workflow by their cause, or else those of each top-level workflow behind others.
pub fn waits(
    reader: &mut Reader,
    workflow: Option<&Workflow>,
    coverage: &Coverage,
) -> anyhow::Result<Vec<StepWait>> {
    let rename = renaming(|name| match workflow {
        Some(workflow) => workflow.covers(name).then(|| workflow.clone()),
        None => Some(name.truncated(1)),
    });
    let mut layers = Layers { steps: reader.steps.count(), waits: HashMap::default() };
    for row in reader.grouped(&WAITS, &rename)?.rows() {
        let ([name], [_, _, wait, _, at_limit]) = (row.texts(), row.values());
        match workflow {
            Some(_) => layers.add("rest", None, row.step, wait - at_limit),
            None => layers.add("victim", Some(name), row.step, wait - at_limit),
        }
    }
    for row in reader.grouped(&BLAME, &rename)?.rows() {
        let ([name, _, culprit], [wait]) = (row.texts(), row.values());
        let Some(workflow) = workflow else {
            if culprit.split('/').next() == Some(name) {
                layers.add("victim", Some(name), row.step, -wait);
            }
            continue;
        };
        let culprit = culprit.parse()?;
        layers.add("rest", None, row.step, -wait);
        match workflow.covers(&culprit) {
            true => layers.add("itself", None, row.step, wait),
            false => layers.add("behind", Some(seen_from(workflow, &culprit)), row.step, wait),
        }
    }
    if workflow.is_some() {
        for row in reader.grouped(&STALLS, &rename)?.rows() {
            let kind = if row.texts::<2>()[1] == MEMORY { "memory" } else { "limit" };
            layers.add(kind, None, row.step, row.values[0]);
        }
    }

    let (mut all, times) = (Vec::from_iter(layers.waits), coverage.times(reader));
    all.sort_by_cached_key(|((_, name), waits)| {
        (name.is_some(), -(waits.iter().sum::<f64>() as i64))
    });
    let unnamed = all.iter().filter(|((_, name), _)| name.is_none()).count();
    let mut merged: BTreeMap<_, f64> = BTreeMap::new();
    for (rank, (key, waits)) in all.into_iter().enumerate() {
        let key = if rank < unnamed + MAX_NAMED { key } else { ("rest", None) };
        // What is left of a few microseconds comes from rounding.
        for (step, wait) in waits
            .into_iter()
            .enumerate()
            .filter(|(step, wait)| *wait > 10.0 && times[*step].milliseconds > 0.0)
        {
            *merged.entry((key.clone(), step)).or_default() +=
                wait / 1e3 / times[step].milliseconds.max(1.0);
        }
    }
    let step_wait = |(((kind, name), step), wait): (((&str, _), usize), f64)| StepWait {
        step: step as u32,
        kind: kind.into(),
        name,
        wait,
    };
    Ok(merged.into_iter().map(step_wait).collect())
}

/// Those on a workflow, its ancestors and its children, or else all.
pub fn limits(
    reader: &mut Reader,
    workflow: Option<&Workflow>,
    host: &Label,
) -> anyhow::Result<Vec<RecordedLimit>> {
    let totals = reader.grouped(&LIMITS, &|name| {
        workflow.is_none_or(|it| it.is_related_to(name)).then_some(name.into())
    })?;
    let mut sums: BTreeMap<[&str; 4], [f64; 3]> = BTreeMap::new();
    for row in totals.rows() {
        sums.entry(row.texts())
            .or_default()
            .iter_mut()
            .zip(row.values)
            .for_each(|(sum, it)| *sum += it);
    }
    let limit = |([workflow, point, device, source], [enforced_ms, binding_ms, allowed]): (
        [&str; 4],
        [f64; 3],
    )| {
        let point: AnyPoint = point.parse()?;
        Ok(RecordedLimit {
            workflow: workflow.into(),
            host: host.to_string(),
            point: point.to_string(),
            device: present(device),
            source: source.into(),
            rate: 1e3 * allowed / amount_scale(&point) / enforced_ms.max(1.0),
            unit: point.unit().name().map(Into::into),
            seconds: enforced_ms / 1e3,
            binding_seconds: binding_ms / 1e3,
        })
    };
    sums.into_iter().map(limit).collect()
}
