//! The cause of a workflow's waits and the way out, in the words that the CLI and the dashboard show.

use tenantry_model::{Label, Point, Unit, Workflow, show_time};

use crate::shell::{shell_command, shell_flag};
use crate::v1::{Culprit, Diagnosis, ExplainReply, Remedy, Wait};

/// Waiting for less than this part of the time in service is not worth a remedy.
const NEGLIGIBLE: f64 = 0.1;
/// Work that a neighbour holds up comes in bunches, and so waits behind itself further on. A wait
/// behind others that is this part of such a one is taken for its cause.
const UPSTREAM: f64 = 0.2;

impl Diagnosis {
    /// The cause of the longest wait in `reply`, whose own `diagnosis` is ignored.
    pub fn of(reply: &ExplainReply) -> Self {
        let ExplainReply { workflow, waits, backend_waits, period, .. } = reply;
        if period.as_ref().is_some_and(|period| !period.measured) {
            let line = format!(
                "Nothing was recorded in this period, so it is not known whether {workflow} waited."
            );
            return Self::new("unmeasured", [line]);
        }
        let has_gaps = period.as_ref().is_some_and(|period| !period.missing.is_empty());
        let recorded = "in the part of this period that was recorded";
        if waits.is_empty() {
            let when = if has_gaps { recorded } else { "in this period" };
            return Self::new("idle", [format!("{workflow} did nothing {when}.")]);
        }
        let mut all: Vec<_> = waits.iter().chain(backend_waits).collect();
        all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let (served, waited) = Wait::totals(all.iter().copied());
        match waited > NEGLIGIBLE * served {
            true => Self::of_longest(workflow, &all),
            false if has_gaps => Self::new("none", [format!("No waits were measured {recorded}.")]),
            false => Self::new("none", ["No waits were measured.".into()]),
        }
    }

    /// `all` has the longest first, and is not empty.
    fn of_longest(workflow: &str, all: &[&Wait]) -> Self {
        let is_in_chain = |name: &str| all.iter().any(|wait| wait.workflow == name);
        let is_own = |wait: &Wait| wait.behind.first().map(|worst| is_in_chain(&worst.workflow));
        let longest = all[0];
        let upstream =
            all.iter().copied().find(|wait| is_own(wait) == Some(false)).filter(|wait| {
                is_own(longest) == Some(true)
                    && (wait.seconds >= UPSTREAM * longest.seconds || starves(wait, longest))
            });
        let wait @ Wait { resource, host, .. } = upstream.unwrap_or(longest);
        let which = if upstream.is_some() { " behind others" } else { "" };
        let waiter = if wait.workflow == workflow {
            String::new()
        } else {
            format!(" in {}", wait.workflow)
        };
        let most = format!("The longest wait{which}, {}{waiter}, was", show_time(wait.seconds));
        // Culprits with small shares are not listed.
        let unlisted = 1.0 - wait.behind.iter().map(|one| one.share).sum::<f64>();
        let place = format!("{} on {host}", what_for(resource));
        match (&wait.point, wait.behind.first()) {
            (Some(point), _) => {
                let limit = match point == Point::Memory.name() {
                    true => format!("reclaim and refaults at its own memory limit on {host}"),
                    false => format!("its own {point} limit on {host}"),
                };
                let lines = [
                    format!("{most} for {limit}. No neighbour is to blame."),
                    "It may be on a workflow or cgroup above it. Those that Tenantry has set are listed by:".into(),
                ];
                Self { command: Some("tenantry limit list".into()), ..Self::new("limit", lines) }
            }
            (None, None) if resource == "memory" => {
                let cause = format!(
                    "{most} for memory reclaim on {host}. No neighbour is to blame that Tenantry could throttle."
                );
                let advice = "Raise its memory limit, or free memory on the host.".into();
                Self::new("memory", [cause, advice])
            }
            (None, Some(worst)) if !is_in_chain(&worst.workflow) => {
                Self::behind(worst, wait, &format!("{most} {place}"))
            }
            (None, Some(own)) if own.share >= unlisted && is_of_memory(resource) => {
                let line = format!(
                    "{most} {place}, mostly behind its own work. It uses more memory than it can get there, and no neighbour has taken much of that."
                );
                Self::new("itself", [line])
            }
            (None, Some(own)) if own.share >= unlisted => {
                let line = format!(
                    "{most} {place}, mostly behind its own work. It needs more of that, not a limit on others."
                );
                Self::new("itself", [line])
            }
            (None, _) => {
                let cause = format!("{most} {place}, and no single neighbour caused much of it.");
                let advice = "A limit on one workflow would not help. Add capacity, or move work to another host.";
                Self::new("neighbour", [cause, advice.into()])
            }
        }
    }

    fn behind(worst: &Culprit, wait: &Wait, longest: &str) -> Self {
        let (Culprit { workflow: culprit, share }, Wait { resource, host, .. }) = (worst, wait);
        let percent = 100.0 * share;
        let mut cause = format!("{longest}, {percent:.0}% of it behind {culprit}.");
        if let Some(Culprit { workflow, share }) = &wait.busiest {
            cause += &format!(" Of its load there, {:.0}% was {workflow}.", 100.0 * share);
        }
        let advice = match &wait.remedy {
            Some(_) => vec![format!(
                "This would halve what {culprit} takes there; `tenantry policy` can find the right rate by itself:"
            )],
            None if culprit == Workflow::unwatched().as_str() => vec![
                "That is work outside the agent's scope, which no limit can hold back.".into(),
                "An agent that watches the whole host can name it.".into(),
            ],
            None if culprit == Workflow::unattributed().as_str() && is_of_memory(resource) => vec![
                "That is growth in no memory cgroup, or eviction from before the agent started."
                    .into(),
            ],
            None if is_of_memory(resource) => vec![format!(
                "No limit is proposed: {culprit} has ended, is protected, or holds much that is not page cache."
            )],
            None => vec![format!("No limit can hold {culprit} back there.")],
        };
        let command = wait.remedy.as_ref().map(|remedy| remedy.command_on(host));
        Self { command, ..Self::new("neighbour", [cause].into_iter().chain(advice)) }
    }

    fn new(cause: &str, lines: impl IntoIterator<Item = String>) -> Self {
        Self { cause: cause.into(), lines: lines.into_iter().collect(), command: None }
    }
}

/// Whether a wait for the CPU accounts for the `backlog` at a daemon's threads or lock. These are held
/// through that wait, and once they fall behind, their queue outgrows its cause by any factor.
fn starves(wait: &Wait, backlog: &Wait) -> bool {
    let is_in_daemon = backlog.resource.parse().is_ok_and(|it: Label| it.host_resource().is_none());
    is_in_daemon
        && wait.resource == "cpu"
        && wait.host == backlog.host
        && wait.seconds >= backlog.service_seconds()
}

fn is_of_memory(resource: &str) -> bool {
    resource.parse().is_ok_and(|name: Label| name.is_of_memory())
}

/// What a wait at this resource is for, to follow "was".
fn what_for(resource: &str) -> String {
    match resource {
        "memory" => "for memory reclaim".into(),
        "cache" => "for reading again what was evicted from its cache".into(),
        _ => format!("for {resource}"),
    }
}

impl Wait {
    /// The seconds in service, and the seconds of waiting.
    pub fn totals<'a>(waits: impl IntoIterator<Item = &'a Self>) -> (f64, f64) {
        waits.into_iter().fold((0.0, 0.0), |(served, waited), wait| {
            (served + wait.service_seconds(), waited + wait.seconds)
        })
    }
}

impl Remedy {
    /// The shell command that sets this limit on `host` for an hour.
    pub fn command_on(&self, host: &str) -> String {
        let Self { workflow, point, device, rate, unit, .. } = self;
        let limit = match Unit::named(unit.as_deref()) {
            Unit::Cores => format!("--{point} {rate:.2}"),
            Unit::Declared => format!("--point {point}={rate:.1}"),
            unit => format!("--{point} {}", unit.show(*rate).replace(' ', "")),
        };
        let device = device.as_ref().map(|device| format!(" {}", shell_flag("device", device)));
        let flags =
            format!("{limit} {}{} --for 1h", shell_flag("host", host), device.unwrap_or_default());
        format!("sudo {}", shell_command("limit set", workflow, &flags))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Gap, Period};

    fn remedy(workflow: &str) -> Remedy {
        let (workflow, point, unit) = (workflow.into(), "cpu".into(), Some("cores".into()));
        Remedy { workflow, point, rate: 0.5, unit, ..Remedy::default() }
    }

    fn wait(resource: &str, seconds: f64, behind: &[(&str, f64)]) -> Wait {
        let culprit = |&(name, share): &(&str, f64)| Culprit { workflow: name.into(), share };
        Wait {
            workflow: "web".into(),
            resource: resource.into(),
            host: "a1".into(),
            seconds,
            service_seconds: Some(1.0),
            behind: behind.iter().map(culprit).collect(),
            remedy: behind.first().map(|(name, _)| remedy(name)),
            ..Wait::default()
        }
    }

    fn of(waits: &[Wait], period: Option<Period>) -> Diagnosis {
        let (workflow, waits) = ("web".into(), waits.into());
        Diagnosis::of(&ExplainReply { workflow, waits, period, ..ExplainReply::default() })
    }

    #[test]
    fn a_neighbour_is_named_with_its_share_and_a_command() {
        let found = of(&[wait("cpu", 4.0, &[("batch", 0.6), ("web", 0.1)])], None);
        let cause = "The longest wait, 4.00 s, was for cpu on a1, 60% of it behind batch.";
        assert_eq!((&*found.cause, &*found.lines[0]), ("neighbour", cause));
        assert_eq!(found.command(), "sudo tenantry limit set batch --cpu 0.50 --host a1 --for 1h");
    }

    #[test]
    fn each_kind_of_wait_has_its_cause() {
        let limited = Wait { point: Some("cpu".into()), ..wait("throttle", 4.0, &[]) };
        let own = wait("cpu", 4.0, &[("web", 0.9)]);
        for (waits, cause) in [
            (vec![limited], "limit"),
            (vec![wait("memory", 4.0, &[])], "memory"),
            (vec![own.clone()], "itself"),
            (vec![own, wait("disk:sda", 1.0, &[("batch", 1.0)])], "neighbour"),
            (vec![wait("cpu", 0.05, &[("batch", 1.0)])], "none"),
            (vec![], "idle"),
        ] {
            assert_eq!(of(&waits, None).cause, cause, "{waits:?}");
        }
    }

    #[test]
    fn a_backlog_in_a_daemon_that_is_short_of_cpu_is_the_neighbours_fault() {
        for (backlog, on_cpu, cause) in [
            ("store.runtime", 4.0, "neighbour"),
            ("store.runtime", 0.5, "itself"),
            ("disk:sda", 4.0, "itself"),
        ] {
            let waits =
                [wait(backlog, 70.0, &[("web", 1.0)]), wait("cpu", on_cpu, &[("batch", 1.0)])];
            assert_eq!(of(&waits, None).cause, cause, "{waits:?}");
        }
    }

    #[test]
    fn a_wait_behind_many_small_neighbours_is_not_its_own_fault() {
        for behind in [&[][..], &[("web", 0.1)]] {
            let found = of(&[wait("cpu", 4.0, behind)], None);
            assert_eq!((&*found.cause, found.command), ("neighbour", None));
        }
    }

    #[test]
    fn missing_data_is_not_taken_for_idleness() {
        assert_eq!(of(&[], Some(Period::default())).cause, "unmeasured");
        let partly = Period { measured: true, missing: vec![Gap::default()], ..Period::default() };
        assert!(of(&[], Some(partly)).lines[0].ends_with("that was recorded."));
    }

    #[test]
    fn a_name_is_neither_a_flag_nor_shell_syntax() {
        assert_eq!(
            remedy("-a!b").command_on("-it's"),
            r"sudo tenantry limit set --cpu 0.50 --host='-it'\''s' --for 1h -- '-a!b'"
        );
    }
}
