//! `tenantry policy` and `tenantry decisions`

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use tenantry_api::v1::*;
use tenantry_model::{Workflow, show_time};
use tenantry_policy::{Rules, Spec};
use tenantry_service::config;

use crate::cluster::{Cluster, answer};
use crate::limit::unit_at;
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, or_unknown, printable};
use crate::period::{self, Selection};
use crate::{flags, spelling};

const ONLY_ANNOTATIONS: &str =
    "No policy file is applied. latency-slo runs while a pod has the annotation tenantry/latency.";

#[derive(Subcommand)]
pub enum Policy {
    /// Validate a policy file and print a summary; needs no controller
    Check { file: PathBuf },
    /// Start a policy, replacing the current one
    Apply {
        file: PathBuf,
        /// Dry run: record the first step that the policy would take, but throttle nothing
        #[arg(long)]
        shadow: bool,
    },
    /// Show the policy, the state of its latency targets, and its throttles
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop the policy, and remove its throttles
    Clear,
}

#[derive(Args)]
pub struct Decisions {
    /// Show only decisions about this workflow
    #[arg(short, long, value_name = "NAME")]
    workflow: Option<Workflow>,
    /// How far back to look [default: 1h]
    #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
    since: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Policy {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        match self {
            Self::Check { file } => output::print(summary(&read(&file)?.1)),
            Self::Apply { file, shadow } => {
                let (text, rules) = read(&file)?;
                let request = ApplyPolicyRequest { text, shadow };
                let mut controller = cluster.controller().await?;
                answer(controller.apply_policy(request)).await?;
                spelling::warn(&mut controller, rules.workflows.keys()).await;
                let how = if shadow { "in shadow, and throttles nothing" } else { "now" };
                say!("the policy runs {how}; `tenantry decisions` shows what it decides");
                output::print(summary(&rules))
            }
            Self::Show { json } => {
                let mut controller = cluster.controller().await?;
                let reply = answer(controller.get_policy(PolicyRequest {})).await?;
                spelling::warn(&mut controller, &names_in(reply.policy.as_ref())).await;
                match &reply.policy {
                    _ if json => output::print_json(&reply)?,
                    Some(policy) => output::print(status(policy))?,
                    None => output::say("no policy runs"),
                }
                Ok(())
            }
            Self::Clear => {
                let reply =
                    answer(cluster.controller().await?.clear_policy(PolicyRequest {})).await?;
                let cleared = reply.policy.map(|policy| match policy.text.is_empty() {
                    true => ONLY_ANNOTATIONS.into(),
                    false => format!("cleared {}, and its throttles", policy.kind),
                });
                output::say(cleared.unwrap_or_else(|| "no policy runs".into()));
                Ok(())
            }
        }
    }
}

impl Decisions {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let [from, to, host] = self.selection.fields()?;
        let request = DecisionsRequest {
            workflow: self.workflow.as_ref().map(ToString::to_string),
            since_seconds: self.since.map(|period| period.as_secs_f64()),
            from,
            to,
            host,
        };
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.list_decisions(request)).await?;
        spelling::warn_if(reply.decisions.is_empty(), &mut controller, &self.workflow).await;
        if self.json {
            return output::print_json(&reply);
        }
        period::report(reply.period.as_ref());
        if reply.decisions.is_empty() {
            output::say("no policy has decided anything in that time");
            return Ok(());
        }
        let columns: &[Column<DecisionRow>] = &[
            (Text("TIME"), |one| period::show_rfc3339(&one.time)),
            (Text("ACTION"), |one| {
                if one.shadow { format!("would {}", one.action) } else { one.action.clone() }
            }),
            (Text("WORKFLOW"), |one| one.workflow.clone()),
            (Text("HOST"), |one| one.host.clone()),
            (Text("RESOURCE"), |one| one.resource().into()),
            (Text("LIMITS"), |one| show_limits(&one.limits)),
            (Text("EVIDENCE"), |one| one.reason.clone()),
        ];
        output::print(output::table_of(columns, &reply.decisions))
    }
}

/// The workflows that a running policy's file names.
pub fn names_in(policy: Option<&RunningPolicy>) -> Vec<Workflow> {
    let rules = policy.and_then(|policy| tenantry_controller::parse_policy(&policy.text).ok());
    rules.into_iter().flat_map(|rules| rules.workflows.into_keys()).collect()
}

fn read(file: &Path) -> anyhow::Result<(String, Rules)> {
    let text = config::read(file)?;
    let rules = tenantry_controller::parse_policy(&text)
        .map_err(|why| anyhow::anyhow!("{}, {why}", file.display()))?;
    Ok((text, rules))
}

fn summary(rules: &Rules) -> String {
    let cells = |(workflow, terms): (&Workflow, &Spec)| {
        let ignored =
            if rules.kind.has_targets() { "" } else { ", which only latency-slo acts on" };
        vec![
            workflow.to_string(),
            terms.weight.to_string(),
            match rules.may_throttle(workflow) {
                true => {
                    format!("to {}% of a resource", (1e4 * terms.floor_among(1)).round() / 100.0)
                }
                false => "never".into(),
            },
            terms.target.map(|target| format!("{target}{ignored}")).unwrap_or_default(),
        ]
    };
    let headings = [Text("WORKFLOW"), Number("WEIGHT"), Text("THROTTLED"), Text("TARGET")];
    let others = cells((&Workflow::other(), &Spec::default()));
    let others = [&["all others".into()], &others[1..]].concat();
    let table = output::table(&headings, rules.workflows.iter().map(cells).chain([others]));
    format!("{}, on at most {} hosts at once\n{table}", rules.kind.name(), rules.max_hosts)
}

fn status(policy: &RunningPolicy) -> String {
    let file = policy.text.trim_start_matches('\u{feff}').trim().lines();
    let file = file.map(|line| printable(&line.replace('\t', " "))).collect::<Vec<_>>().join("\n");
    let mut parts = vec![if file.is_empty() { ONLY_ANNOTATIONS.into() } else { file }];
    if !policy.annotated_weights.is_empty() {
        let weights = policy.annotated_weights.iter();
        let rows = weights.map(|(name, weight)| vec![name.clone(), weight.to_string()]);
        parts.push(output::table(&[Text("NAMESPACE"), Number("ANNOTATED WEIGHT")], rows));
    }
    if !policy.slos.is_empty() {
        let columns: &[Column<SloRow>] = &[
            (Text("SLO"), |slo| slo.workflow.clone()),
            (Text("TARGET"), |slo| {
                format!("{} of {}", slo.statistic, show_time(slo.target_seconds))
            }),
            (Number("LATENCY"), |slo| or_unknown(slo.latency_seconds, show_time)),
            (Text("WORST HOST"), |slo| or_unknown(slo.host.clone(), |host| host)),
            (Text("STATE"), |SloRow { state, reason, .. }| {
                reason.as_ref().map_or(state.clone(), |why| format!("{state}: {why}"))
            }),
        ];
        parts.push(output::table_of(columns, &policy.slos));
    }
    let verb = if policy.shadow { "WOULD THROTTLE" } else { "THROTTLED" };
    let columns: &[Column<ThrottleRow>] = &[
        (Text(verb), |one| one.workflow.clone()),
        (Text("HOST"), |one| one.host.clone()),
        (Text("RESOURCE"), |one| one.resource.clone()),
        (Text("LIMITS"), |one| {
            show_limits(&one.limits) + if one.defers { ", at idle priority" } else { "" }
        }),
        (Text("EVIDENCE"), |one| one.reason.clone()),
    ];
    parts.push(match (policy.throttles.is_empty(), policy.shadow) {
        (true, true) => "Shadow mode: no workflow would be throttled.".into(),
        (true, false) => "No workflow is throttled.".into(),
        (false, _) => output::table_of(columns, &policy.throttles),
    });
    parts.join("\n\n")
}

fn show_limits(limits: &[PointRate]) -> String {
    let show =
        |PointRate { point, rate }: &PointRate| format!("{point} {}", unit_at(point).show(*rate));
    limits.iter().map(show).collect::<Vec<_>>().join(", ")
}
