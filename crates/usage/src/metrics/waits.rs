//! Who waited behind whom, as counters of bounded cardinality.

use foldhash::HashMap;
use tenantry_model::{Label, Workflow};

use super::{IDLE_MS, Page};
use crate::UnixMs;

/// Of waiters at resources, and as many again of their culprits.
const MAX_SERIES: usize = 1000;
/// A waiter, or a culprit of one, gets a series once it has this many seconds in one report. So the
/// series go to the waits that matter, and not to those that came first.
const NOTABLE: f64 = 0.005;

/// By top-level workflow. What has no series of its own counts for `other`.
#[derive(Clone, Default)]
pub struct WaitMetrics {
    waiters: HashMap<(Workflow, Label), Waiter>,
    culprits: usize,
    now: UnixMs,
}

#[derive(Clone, Default)]
struct Waiter {
    wait: Counter,
    culprits: HashMap<Box<str>, Counter>,
}

#[derive(Clone, Default)]
struct Counter {
    seconds: f64,
    notable_at: UnixMs,
}

impl WaitMetrics {
    /// Adds a wait, or with a `culprit` the part of that which was behind it.
    pub fn add(
        &mut self,
        waiter: &Workflow,
        resource: &Label,
        culprit: Option<&str>,
        seconds: f64,
    ) {
        let is_notable = seconds >= NOTABLE;
        let mut key = (waiter.truncated(1), resource.clone());
        if !(self.waiters.contains_key(&key) || is_notable && self.waiters.len() < MAX_SERIES) {
            key.0 = Workflow::other();
        }
        if self.waiters.len() >= 2 * MAX_SERIES && !self.waiters.contains_key(&key) {
            return;
        }
        let waiter = self.waiters.entry(key).or_default();
        let counter = match culprit.and_then(|name| name.split('/').next()) {
            None => &mut waiter.wait,
            Some(name) => {
                let has_series = waiter.culprits.contains_key(name);
                let is_new = !has_series && is_notable && self.culprits < MAX_SERIES;
                self.culprits += usize::from(is_new);
                waiter
                    .culprits
                    .entry(if has_series || is_new { name } else { "other" }.into())
                    .or_default()
            }
        };
        counter.seconds += seconds;
        if is_notable || counter.notable_at == 0 {
            counter.notable_at = self.now.max(1);
        }
    }

    /// Ends the series that have had no notable wait for a while.
    pub fn prune(&mut self, now: UnixMs) {
        let is_kept = |counter: &Counter| counter.notable_at + IDLE_MS > now;
        self.waiters.retain(|(workflow, _), waiter| {
            waiter.culprits.retain(|name, counter| is_kept(counter) || &**name == "other");
            is_kept(&waiter.wait) || *workflow == Workflow::other()
        });
        let culprits = self.waiters.values().flat_map(|waiter| waiter.culprits.keys());
        (self.culprits, self.now) = (culprits.filter(|name| &***name != "other").count(), now);
    }

    /// Adds them to a page.
    pub fn render(&self, host: &Label, page: &Page) -> prometheus::Result<()> {
        let help = "Time queued for a resource, summed over threads.";
        let waits =
            page.counters("workflow_wait_seconds_total", help, &["workflow", "resource", "host"])?;
        let help = "The part of that time which was behind another workflow.";
        let labels = ["workflow", "resource", "host", "culprit"];
        let blame = page.counters("workflow_blame_seconds_total", help, &labels)?;
        for ((workflow, resource), Waiter { wait, culprits }) in &self.waiters {
            let [workflow, resource, host] = [workflow.as_str(), resource.as_str(), host.as_str()];
            waits.with_label_values(&[workflow, resource, host]).inc_by(wait.seconds);
            for (culprit, counter) in culprits {
                blame
                    .with_label_values(&[workflow, resource, host, culprit])
                    .inc_by(counter.seconds);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_pairs_makes_few_series_and_keeps_the_total() {
        let (mut metrics, cpu) = (WaitMetrics::default(), "cpu".parse().unwrap());
        for waiter in (0..3000).map(|number| Workflow::sanitized(&format!("team-{number}/job"))) {
            metrics.add(&waiter, &cpu, None, 10.0);
            (0..10).for_each(|hog| metrics.add(&waiter, &cpu, Some(&format!("hog-{hog}")), 1.0));
        }
        let page = Page::render(|page| metrics.render(&"a1".parse().unwrap(), page)).unwrap();
        let blame = page.lines().filter(|line| line.starts_with("tenantry_workflow_blame"));
        let blame =
            Vec::from_iter(blame.map(|it| it.rsplit(' ').next().unwrap().parse::<f64>().unwrap()));
        assert!(blame.len() <= 2 * MAX_SERIES + 1 && !page.contains("job"), "{}", blame.len());
        assert_eq!(blame.iter().sum::<f64>(), 30_000.0);
    }
}
