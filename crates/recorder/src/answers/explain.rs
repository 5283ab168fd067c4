//! Where the time of one workflow and of its backends went, and behind whom.

use std::collections::BTreeMap;

use anyhow::Context;
use tenantry_api::v1::{Culprit, Query, Remedy, Wait};
use tenantry_model::{AnyPoint, Label, Rate, Workflow};
use tenantry_usage::busiest::culprits_of;
use tenantry_usage::host_sample::device_of;

use super::{present, renaming};
use crate::blame::seen_from;
use crate::store::Reader;
use crate::tables::{BLAME, STALLS, WAITS, amount_scale};

/// The part of its rate to which a culprit is proposed to be held.
const PROPOSED: f64 = 0.5;

#[derive(Default)]
struct Sums {
    wait: f64,
    service: Option<f64>,
    behind: BTreeMap<String, f64>,
    /// By culprit and point: the wait, the amount that passed, and over how many seconds.
    flows: BTreeMap<(String, AnyPoint), [f64; 3]>,
}

/// Those of the query's workflow, and of its backends on this host.
pub fn waits(reader: &mut Reader, query: &Query, host: &Label) -> anyhow::Result<Vec<Wait>> {
    let workflow = query.workflow.as_ref().context("the query names no workflow")?;
    let parse = |names: &[String]| {
        names
            .iter()
            .chain([workflow])
            .map(|name| name.parse())
            .collect::<Result<Vec<Workflow>, _>>()
    };
    let (here, chain) = (parse(&query.local_backends)?, parse(&query.backends)?);
    let is_here = renaming(|name| here.iter().any(|one| one.covers(name)).then(|| name.clone()));
    let [waits, stalls, blame] =
        [&WAITS, &STALLS, &BLAME].map(|table| reader.grouped(table, &is_here));
    let (waits, stalls, blame) = (waits?, stalls?, blame?);
    let waiters = |name: &str| {
        let name = name.parse().ok();
        here.iter().filter(move |one| name.as_ref().is_some_and(|name| one.covers(name)))
    };

    // By waiter, by resource or other cause, and by the point if that is a limit.
    let mut sums: BTreeMap<(&Workflow, &str, &str), Sums> = BTreeMap::new();
    for row in waits.rows() {
        let ([name, resource], [_, hold, wait, _, at_limit]) = (row.texts(), row.values());
        for waiter in waiters(name) {
            let sum = sums.entry((waiter, resource, "")).or_default();
            sum.wait += (wait - at_limit).max(0.0) / 1e6;
            if !resource.parse().is_ok_and(|name: Label| name.is_of_memory()) {
                *sum.service.get_or_insert(0.0) += hold / 1e6;
            }
        }
    }
    for row in stalls.rows() {
        let [name, cause, point] = row.texts();
        waiters(name)
            .for_each(|it| sums.entry((it, cause, point)).or_default().wait += row.values[0] / 1e6);
    }
    for row in blame.rows() {
        let ([name, resource, culprit, point], [wait, amount, duration_ms]) =
            (row.texts(), row.values());
        let culprit: Workflow = culprit.parse()?;
        for waiter in waiters(name) {
            let sum = sums.entry((waiter, resource, "")).or_default();
            let name =
                if waiter.covers(&culprit) { waiter.as_str() } else { seen_from(waiter, &culprit) };
            *sum.behind.entry(name.into()).or_default() += wait / 1e6;
            if let Ok(point) = point.parse() {
                let added = [wait, amount / amount_scale(&point), duration_ms / 1e3];
                let totals = sum.flows.entry((name.into(), point)).or_default();
                totals.iter_mut().zip(added).for_each(|(total, added)| *total += added);
            }
        }
    }
    let wait = |((waiter, resource, point), sum): ((&Workflow, &str, &str), Sums)| Wait {
        workflow: waiter.to_string(),
        resource: resource.into(),
        host: host.to_string(),
        seconds: sum.wait,
        service_seconds: sum.service,
        point: present(point),
        remedy: sum.remedy(resource, &chain),
        behind: culprits_of(sum.wait, sum.behind),
        busiest: None,
    };
    let mut waits: Vec<_> = sums.into_iter().map(wait).collect();
    name_busiest(reader, &mut waits)?;
    Ok(waits)
}

/// Blame is recorded for a whole tenant, so this goes by the loads of the workflows in it.
fn name_busiest(reader: &mut Reader, waits: &mut [Wait]) -> anyhow::Result<()> {
    let culprit_of = |wait: &Wait| {
        let worst = wait.behind.first().filter(|it| it.workflow != wait.workflow)?;
        worst.workflow.parse::<Workflow>().ok()
    };
    let culprits: Vec<_> = waits.iter().filter_map(culprit_of).collect();
    if culprits.is_empty() {
        return Ok(());
    }
    let is_in_one =
        renaming(|name| culprits.iter().any(|it| it.covers(name)).then(|| name.clone()));
    let loads = reader.grouped(&WAITS, &is_in_one)?;
    for wait in waits {
        let Some(culprit) = culprit_of(wait) else { continue };
        let parts = loads.rows().filter_map(|row| {
            let ([name, resource], [_, _, _, load, _]) = (row.texts(), row.values());
            let is_part = resource == wait.resource && culprit.covers(&name.parse().ok()?);
            (is_part && load > 0.0).then_some((name, load))
        });
        let parts: Vec<_> = parts.collect();
        let total: f64 = parts.iter().map(|(_, load)| load).sum();
        let busiest = parts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        wait.busiest = busiest
            .filter(|(name, _)| *name != culprit.as_str())
            .map(|(name, load)| Culprit { workflow: name.into(), share: load / total });
    }
    Ok(())
}

impl Sums {
    fn remedy(&self, resource: &str, chain: &[Workflow]) -> Option<Remedy> {
        let (worst, _) = self.behind.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let flows = self.flows.iter().filter(|((culprit, _), _)| culprit == worst);
        let ((_, point), [_, amount, seconds]) = flows.max_by(|a, b| a.1[0].total_cmp(&b.1[0]))?;
        remedy(worst, (point, amount / seconds), &resource.parse().ok()?, chain)
    }
}

/// A limit on a culprit that has this rate at a point. There is none if it would also hold back a
/// member of the `chain`, which is the waiter and its backends. The controller adds the command.
pub fn remedy(
    culprit: &str,
    (point, rate): (&AnyPoint, f64),
    resource: &Label,
    chain: &[Workflow],
) -> Option<Remedy> {
    let culprit =
        Workflow::chosen(culprit).ok().filter(|it| !chain.iter().any(|one| it.covers(one)))?;
    Some(Remedy {
        workflow: culprit.to_string(),
        point: point.to_string(),
        device: device_of(resource).map(|device| device.to_string()),
        rate: Rate::nearest(PROPOSED * rate, point.unit()).per_second(),
        unit: point.unit().name().map(Into::into),
        command: String::new(),
    })
}
