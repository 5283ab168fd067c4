//! `tenantry limit` and `tenantry release`

mod apply;
mod rates;

use std::time::Duration;

use anyhow::ensure;
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use tenantry_api::v1::{
    AuditRequest, AuditRow, ClearLimitsRequest, LimitRow, LimitsReply, LimitsRequest,
    SetLimitsRequest,
};
use tenantry_controller::write_limits;
use tenantry_model::{AnyPoint, Label, Unit, Workflow};

use self::apply::Apply;
pub use self::rates::Limits;
use crate::cluster::{Cluster, answer};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, Failure, or_unknown};
use crate::{flags, spelling};

#[derive(Subcommand)]
pub enum Limit {
    /// Limit a workflow and its children, replacing any limit on the same control point and scope
    Set(Box<Set>),
    /// List the limits, with the measured rate and whether each is enforced
    List {
        /// The output format; toml prints a file for `limit apply`
        #[arg(long, default_value = "table", ignore_case = true)]
        format: Format,
        /// Short for --format json
        #[arg(long, conflicts_with = "format")]
        json: bool,
    },
    /// Apply a file of limits atomically
    Apply(Apply),
    /// Remove limits
    Clear(Clear),
    /// Show the audit trail of changes to limits and the policy
    Audit {
        /// How far back to look, such as 2h [default: all that is kept]
        #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
        since: Option<Duration>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Toml,
}

#[derive(Args)]
pub struct Set {
    /// The workflow
    #[arg(value_name = "NAME", value_parser = Workflow::chosen)]
    workflow: Workflow,
    /// Apply the limits on this host only [default: the rates are totals for the cluster]
    #[arg(long)]
    host: Option<Label>,
    /// End the limits after this long, such as 2h
    #[arg(long = "for", value_name = "PERIOD", value_parser = flags::period)]
    duration: Option<Duration>,
    /// A note for the list and the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show the limits, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Clear {
    /// The workflow
    #[arg(value_name = "NAME", group = "which")]
    workflow: Option<Workflow>,
    /// Every workflow
    #[arg(long, group = "which")]
    all: bool,
    /// Only the limits on this control point, such as cpu
    #[arg(long)]
    point: Option<AnyPoint>,
    /// Only the limits that name this host
    #[arg(long)]
    host: Option<Label>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Limit {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        match self {
            Self::Set(set) => set.run(cluster).await,
            Self::Clear(clear) => clear.run(cluster).await,
            Self::Apply(apply) => apply.run(cluster).await,
            Self::List { format, json } => {
                let reply =
                    answer(cluster.controller().await?.list_limits(LimitsRequest {})).await?;
                match format {
                    Format::Toml => output::print(write_limits(&reply.limits).trim_end()),
                    _ => show(&reply, json || format == Format::Json),
                }
            }
            Self::Audit { since, json } => {
                let request =
                    AuditRequest { since_seconds: since.map(|period| period.as_secs_f64()) };
                let reply = answer(cluster.controller().await?.list_audit(request)).await?;
                if json {
                    return output::print_json(&reply);
                }
                output::print(output::table_of(AUDIT_COLUMNS, &reply.changes))
            }
        }
    }
}

impl Set {
    async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let typed_units = self.limits.typed_units();
        let request = self
            .limits
            .request(&self.workflow, self.host.as_ref().map(Label::as_str), cluster)
            .await?;
        ensure!(
            !request.rates.is_empty(),
            Failure::BadUsage(
                "give at least one limit, such as --cpu 0.5 or --disk-write 20MiB/s".into()
            )
        );
        let duration_seconds = self.duration.map(|period| period.as_secs_f64());
        let request = SetLimitsRequest {
            duration_seconds,
            reason: self.reason,
            dry_run: self.dry_run,
            ..request
        };
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.set_limits(request)).await?;
        spelling::warn(&mut controller, [&self.workflow]).await;
        for limit in &reply.limits {
            let is_mistaken = |(point, typed): &(String, Unit)| {
                *point == limit.point
                    && typed.name().is_some()
                    && typed.name() != limit.unit.as_deref()
            };
            if let Some(unit) = limit.unit.as_ref().filter(|_| typed_units.iter().any(is_mistaken))
            {
                say!(
                    "warning: {} counts {unit}, so this is {}",
                    limit.point,
                    show_rate(limit, limit.rate)
                );
            }
        }
        if self.dry_run && !self.json {
            return reply
                .limits
                .iter()
                .try_for_each(|limit| print_line!("would set {}", describe(limit)));
        }
        show(&reply, self.json)
    }
}

impl Clear {
    async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let request = ClearLimitsRequest {
            workflow: self.workflow.as_ref().map(ToString::to_string),
            all: self.all,
            point: self.point.map(|point| point.to_string()),
            host: self.host.map(|host| host.to_string()),
            run: None,
        };
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.clear_limits(request)).await?;
        spelling::warn_if(reply.limits.is_empty(), &mut controller, &self.workflow).await;
        if self.json {
            return output::print_json(&reply);
        }
        if reply.limits.is_empty() {
            output::say(
                "there was no such limit; those of a policy end with `tenantry policy clear`, and those of an annotation or a label when that is removed",
            );
        }
        reply.limits.iter().try_for_each(|limit| print_line!("cleared {}", describe(limit)))
    }
}

pub fn release(cluster: &Cluster) -> anyhow::Result<()> {
    let undone = tenantry_agent::release(cluster.dir.as_ref().map(|_| cluster.data()).as_ref())?;
    say!(
        "undid {undone} cgroup changes; a running agent keeps its limits lifted until they are set again or it restarts"
    );
    Ok(())
}

/// A rate in the unit of `limit`.
pub fn show_rate(limit: &LimitRow, rate: f64) -> String {
    Unit::named(limit.unit.as_deref()).show(rate)
}

/// For a reply that names a point, but not its unit.
pub fn unit_at(point: &str) -> Unit {
    point.parse().map_or(Unit::Declared, |point: AnyPoint| point.unit())
}

fn describe(limit: &LimitRow) -> String {
    let LimitRow { workflow, point, scope, rate, .. } = limit;
    let until = limit.expires.as_ref().map(|end| format!(" until {end}")).unwrap_or_default();
    let rate = show_rate(limit, *rate);
    output::printable(&format!("{point} {rate} for {workflow} ({scope}){until}"))
}

fn show(reply: &LimitsReply, json: bool) -> anyhow::Result<()> {
    if json {
        return output::print_json(reply);
    }
    if reply.limits.is_empty() {
        output::say("there are no limits");
        return Ok(());
    }
    output::print(table(&reply.limits))
}

/// The limits, with the remarks on each below them.
pub fn table(limits: &[LimitRow]) -> String {
    let columns: &[Column<LimitRow>] = &[
        (Text("WORKFLOW"), |limit| limit.workflow.clone()),
        (Text("POINT"), |limit| limit.point.clone()),
        (Text("SCOPE"), |limit| limit.scope.clone()),
        (Number("RATE"), |limit| show_rate(limit, limit.rate)),
        (Number("MEASURED"), |limit| or_unknown(limit.measured, |rate| show_rate(limit, rate))),
        (Number("BURST"), show_burst),
        (Text("ENFORCED"), |limit| match limit.enforced {
            true => format!("by {}", limit.mechanism.as_deref().unwrap_or(output::UNKNOWN)),
            false => "no".into(),
        }),
        (Text("SOURCE"), |limit| limit.source.clone()),
        (Text("EXPIRES"), |limit| limit.expires.clone().unwrap_or_else(|| "never".into())),
    ];
    let mut text = output::table_of(columns, limits);
    for limit in limits {
        let reason = limit.reason.as_ref().map(|reason| format!("set for this reason: {reason}"));
        for remark in limit.caveat.iter().chain(&reason) {
            text += "\n";
            text += &output::printable(&format!("* {} {}: {remark}", limit.workflow, limit.point));
        }
    }
    text
}

fn show_burst(limit: &LimitRow) -> String {
    or_unknown(limit.burst, |amount| match Unit::named(limit.unit.as_deref()) {
        Unit::Cores => format!("{:.1} ms", amount * 1e3),
        Unit::Bytes => output::bytes(amount as u64),
        _ => format!("{}", amount.ceil()),
    })
}

const AUDIT_COLUMNS: &[Column<AuditRow>] = &[
    (Text("TIME"), |change| change.time.clone()),
    (Text("CALLER"), |change| change.caller.clone()),
    (Text("ACTION"), |change| change.action.clone()),
    (Text("WORKFLOW"), |change| change.workflow.clone()),
    (Text("POINT"), |change| change.point.clone()),
    (Text("SCOPE"), |change| change.scope.clone()),
    (
        Number("RATE"),
        |AuditRow { point, rate, .. }| {
            if point.is_empty() { String::new() } else { unit_at(point).show(*rate) }
        },
    ),
    (Text("REASON"), |change| change.reason().into()),
];
