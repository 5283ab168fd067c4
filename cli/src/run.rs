//! `tenantry run`
//!
//! This process joins the workflow and then becomes the command, so input, output, signals and the
//! exit code need no passing on. Its limits are leased, and a *lease renewer* outside the workflow renews
//! them until the command ends.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Args;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use tenantry_api::v1::attach_request::Target;
use tenantry_api::v1::{
    AttachRequest, ClearLimitsRequest, DescribeRequest, LimitRow, RenewLimitsRequest,
    SetLimitsRequest,
};
use tenantry_model::Workflow;
use tokio::time::sleep;

use crate::cluster::{Cluster, Controller, answer};
use crate::limit::Limits;
use crate::output::Failure;

const LEASE: Duration = Duration::from_secs(60);
const RENEW_INTERVAL: Duration = Duration::from_secs(10);
/// How long the agent's confirmation that the limits hold may take to reach the controller.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Run {
    /// The workflow; the limits cover all of it on this host
    #[arg(short, long, value_name = "NAME", value_parser = Workflow::chosen)]
    workflow: Workflow,
    /// If the workflow or its limits cannot be set up, as with no agent, warn and run the command anyway
    #[arg(long)]
    or_unlimited: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    limits: Limits,
}

impl Run {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        self.limits.check()?;
        match join(&self.workflow, self.limits, cluster).await {
            Err(why) if self.or_unlimited && !why.is::<Failure>() => {
                say!("warning: running with no limits: {why:#}");
            }
            joined => joined?,
        }
        let (program, arguments) = self.command.split_first().context("there is no command")?;
        let error = Command::new(program).args(arguments).exec();
        say!("error: cannot run {program:?}: {error}");
        // As a shell would.
        Err(Failure::Quiet(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }).into())
    }
}

/// Sets the limits, and puts this process into the workflow.
async fn join(workflow: &Workflow, limits: Limits, cluster: &Cluster) -> anyhow::Result<()> {
    tenantry_agent::require_root("run a command in a workflow")?;
    let mut agent = cluster.agent().await?;
    let host = answer(agent.describe(DescribeRequest {})).await?.name;
    let request = limits.request(workflow, Some(&host), cluster).await?;
    let run = fastrand::u64(..1 << 53);
    let mut controller = None;
    if !request.rates.is_empty() {
        let request = SetLimitsRequest {
            run: Some(run),
            duration_seconds: Some(LEASE.as_secs_f64()),
            ..request
        };
        let renewer = LeaseRenewer { request: serde_json::to_string(&request)?, detach: true };
        answer(controller.insert(cluster.controller().await?).set_limits(request)).await?;
        let myself = pidfd_open(getpid(), PidfdFlags::empty())?;
        let started = renewer.command(cluster).stdin(myself).status();
        ensure!(
            started.context("cannot start tenantry-keeper, which renews the limits")?.success(),
            "tenantry-keeper, which renews the limits, failed"
        );
    }

    let target = Some(Target::Caller(std::process::id()));
    answer(agent.attach(AttachRequest { workflow: Some(workflow.to_string()), target })).await?;
    if let Some(controller) = &mut controller
        && let Err(why) = warn_of_gaps(controller, run).await
    {
        say!("warning: cannot confirm that the limits hold: {why:#}");
    }
    Ok(())
}

async fn renew(controller: &mut Controller, run: u64) -> anyhow::Result<Vec<LimitRow>> {
    let request = RenewLimitsRequest { run, duration_seconds: LEASE.as_secs_f64() };
    Ok(answer(controller.renew_limits(request)).await?.limits)
}

async fn warn_of_gaps(controller: &mut Controller, run: u64) -> anyhow::Result<()> {
    let deadline = Instant::now() + CONFIRMATION_TIMEOUT;
    let mut limits = renew(controller, run).await?;
    while limits.iter().any(|limit| !limit.enforced) && Instant::now() < deadline {
        sleep(Duration::from_millis(20)).await;
        limits = renew(controller, run).await?;
    }
    for LimitRow { point, enforced, caveat, .. } in limits {
        if let Some(caveat) = caveat {
            let state = if enforced { "has a gap" } else { "is not enforced" };
            say!("warning: the {point} limit {state}: {caveat}");
        }
    }
    Ok(())
}

/// Its standard input is a descriptor of the command's process.
#[derive(Args)]
pub struct LeaseRenewer {
    /// The request that set the limits, as JSON
    request: String,
    /// Start the real renewer and exit, so that the command has no child that it did not expect
    #[arg(long)]
    detach: bool,
}

impl LeaseRenewer {
    fn command(&self, cluster: &Cluster) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("tenantry").args(["keeper", &self.request]).args(cluster.flags());
        command.args(self.detach.then_some("--detach"));
        command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        if self.detach {
            return Ok(Self { detach: false, ..self }.command(cluster).spawn().map(drop)?);
        }
        rustix::thread::set_name(c"tenantry-keeper")?;
        let request: SetLimitsRequest = serde_json::from_str(&self.request)?;
        let (command, pause) = (std::io::stdin(), RENEW_INTERVAL.try_into()?);
        let mut renewed_at = Instant::now();
        while poll(&mut [PollFd::new(&command, PollFlags::IN)], Some(&pause))? == 0 {
            let Ok(mut controller) = cluster.controller().await else { continue };
            // After a long outage the lease is over, although nobody has cleared the limits.
            let held = match renewed_at.elapsed() + RENEW_INTERVAL < LEASE {
                true => renew(&mut controller, request.run()).await,
                false => answer(controller.set_limits(request.clone())).await.map(|set| set.limits),
            };
            match held {
                Ok(limits) if limits.is_empty() => return Ok(()),
                Ok(_) => renewed_at = Instant::now(),
                Err(_) => {}
            }
        }
        let request = ClearLimitsRequest { run: request.run, ..ClearLimitsRequest::default() };
        answer(cluster.controller().await?.clear_limits(request)).await.map(drop)
    }
}
