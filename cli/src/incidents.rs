//! `tenantry incidents`

use std::time::Duration;

use clap::Args;
use tenantry_api::shell::{shell_command, shell_flag};
use tenantry_api::v1::{Incident, IncidentsRequest, MissedTarget, RecordedLimit};
use tenantry_model::{Unit, Workflow, show_time};

use crate::cluster::{Cluster, answer};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, or_unknown, printable};
use crate::period::{self, Selection, show_length, show_local, show_rfc3339};
use crate::recent::show_culprits;
use crate::{flags, spelling};

/// How many of the latest incidents are described below the table.
const MAX_DETAILED: usize = 3;
/// The JSON has them all.
const MAX_LIMITS: usize = 5;

#[derive(Args)]
pub struct Incidents {
    /// Show only incidents in which this workflow is the victim or the main culprit
    #[arg(short, long, value_name = "NAME")]
    workflow: Option<Workflow>,
    /// How far back to look [default: 7d]
    #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
    since: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Incidents {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let [from, to, host] = self.selection.fields()?;
        let workflow = self.workflow.as_ref().map(ToString::to_string);
        let since_seconds = self.since.map(|period| period.as_secs_f64());
        let request = IncidentsRequest { workflow, since_seconds, from, to, host };
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.list_incidents(request)).await?;
        let incidents = &reply.incidents;
        spelling::warn_if(incidents.is_empty(), &mut controller, &self.workflow).await;
        if self.json {
            return output::print_json(&reply);
        }
        period::report(reply.period.as_ref());
        if incidents.is_empty() {
            period::report_empty(reply.period.as_ref(), "no incidents were found");
            return Ok(());
        }
        if reply.incident_count as usize > incidents.len() {
            say!("these are the latest {} of {} incidents", incidents.len(), reply.incident_count);
        }
        output::print(table(incidents))?;
        for incident in incidents.iter().take(MAX_DETAILED) {
            let lines = details(incident).into_iter().map(|line| printable(&line));
            print_line!("\n{}", lines.collect::<Vec<_>>().join("\n"))?;
        }
        if incidents.len() > MAX_DETAILED {
            say!("for the details of an earlier incident, choose it with --to, -w or --host");
        }
        Ok(())
    }
}

fn table(incidents: &[Incident]) -> String {
    let columns: &[Column<Incident>] = &[
        (Text("START"), |one| show_local(&one.from)),
        (Number("LENGTH"), |one| {
            let length = or_unknown(period::seconds_between(&one.from, &one.to), show_length);
            if one.ongoing { format!("{length}, ongoing") } else { length }
        }),
        (Text("VICTIM"), |one| one.workflow.clone()),
        (Text("HOST"), |one| one.host.clone()),
        (Text("RESOURCE"), |one| one.resource().into()),
        (Number("WAITED"), |one| show_time(one.wait_seconds)),
        (Number("SLOWDOWN"), |one| or_unknown(one.slowdown, |it| format!("{it:.1}"))),
        (Number("USUAL"), |one| or_unknown(one.usual_slowdown, |it| format!("{it:.1}"))),
        (Text("BEHIND"), |one| show_culprits(&one.culprits)),
        (Text("MISSED TARGET"), |one| one.target.as_ref().map(show_target).unwrap_or_default()),
    ];
    // The last column is there only if a target was missed.
    let skipped = usize::from(incidents.iter().all(|one| one.target.is_none()));
    output::table_of(&columns[..columns.len() - skipped], incidents)
}

fn show_target(
    MissedTarget { statistic, target_seconds, latency_seconds }: &MissedTarget,
) -> String {
    let worst = latency_seconds.map_or("no reply".into(), show_time);
    format!("{statistic} of {}: {worst}", show_time(*target_seconds))
}

/// What happened, what Tenantry did, and what to do next.
fn details(incident: &Incident) -> Vec<String> {
    let Incident { from, to, host, workflow, limits, .. } = incident;
    let mut lines = vec![format!("{}: {}", period::show_span(from, to), incident.summary)];
    lines.extend(limits.is_empty().then(|| "  Tenantry throttled no culprit.".into()));
    lines.extend(limits.iter().take(MAX_LIMITS).map(|limit| format!("  {}", show_limit(limit))));
    let more = limits.len().saturating_sub(MAX_LIMITS);
    lines.extend((more > 0).then(|| format!("  {more} more limits were in force.")));

    let end = if incident.ongoing { String::new() } else { format!(" --to {}", show_rfc3339(to)) };
    let flags = format!("--from {}{end} {}", show_rfc3339(from), shell_flag("host", host));
    lines.push("  To see its waits:".into());
    lines.push(format!("    {}", shell_command("explain", workflow, &flags)));
    if let Some(remedy) = &incident.remedy {
        lines.push(format!("  To hold {} back:", remedy.workflow));
        lines.push(format!("    {}", remedy.command));
    }
    if let Some(policy) = &incident.policy {
        lines.push(
            "  To have the rate found automatically, give this file to `tenantry policy apply`:"
                .into(),
        );
        lines.extend(policy.lines().filter(|it| !it.is_empty()).map(|line| format!("    {line}")));
    }
    lines
}

fn show_limit(limit: &RecordedLimit) -> String {
    let RecordedLimit { workflow, point, .. } = limit;
    let whose = match limit.source.as_str() {
        "policy" => "The policy",
        "kubernetes" => "An annotation",
        "label" => "A label",
        _ => "An operator",
    };
    let device = limit.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
    format!(
        "{whose} limited {workflow} to {point} {}{device} for {}, which held it back for {}.",
        Unit::named(limit.unit.as_deref()).show(limit.rate),
        show_length(limit.seconds),
        show_length(limit.binding_seconds)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_incident_says_what_was_throttled_and_which_target_was_missed() {
        let limit = RecordedLimit {
            workflow: "batch".into(),
            point: "cpu".into(),
            source: "policy".into(),
            rate: 0.5,
            unit: Some("cores".into()),
            seconds: 300.0,
            binding_seconds: 40.0,
            ..RecordedLimit::default()
        };
        let target =
            MissedTarget { statistic: "p99".into(), target_seconds: 0.02, latency_seconds: None };
        let incident = Incident {
            limits: vec![limit],
            target: Some(target),
            ongoing: true,
            ..Default::default()
        };
        let lines = details(&incident);
        assert_eq!(
            lines[1],
            "  The policy limited batch to cpu 0.5 cores for 5 min, which held it back for 40 s."
        );
        assert!(lines[3].contains("--from") && !lines[3].contains("--to"), "{lines:?}");
        assert!(table(&[incident]).ends_with("p99 of 20.00 ms: no reply"));
    }
}
