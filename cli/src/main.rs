//! `tenantry`: the commands that people type, and a subcommand for each daemon.

#[macro_use]
mod output;

mod attach;
mod certs;
mod cluster;
mod daemons;
mod demo;
mod doctor;
mod election;
mod explain;
mod flags;
mod fs;
mod hadoop;
mod incidents;
mod job;
mod lifecycle;
mod limit;
mod logging;
mod manual;
mod operate;
mod ownership;
mod period;
mod policy;
mod recent;
mod run;
mod scheduler;
mod simulate;
mod spelling;
mod split;
mod store;
mod top;
mod up;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tenantry_mapreduce::builtin;
use tokio::runtime::Builder;

use crate::cluster::Cluster;

/// Measures and limits the CPU, memory, disk and network use of workloads on shared Linux hosts.
#[derive(Parser)]
#[command(name = "tenantry", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Subcommand)]
enum Command {
    /// Check what this host can measure and enforce, and how to enable what is missing
    Doctor(doctor::Doctor),
    /// Run a single-host cluster in the foreground: a controller, an agent and, with --nodes, the store and the scheduler
    Up(up::Up),
    /// Run a demo that finds and throttles a noisy role inside PostgreSQL, and then a sort job
    Demo(demo::Options),
    /// Run a command in a workflow, with optional limits that last until it exits
    Run(run::Run),
    /// Put a cgroup, a systemd unit or a running process into a workflow
    Attach(attach::Attach),
    /// Return an attached cgroup or unit to its default workflow
    Detach(attach::Detach),
    /// Split a server on this host into tenants by role, database or client, or list the settings
    Split(split::Split),
    /// Show usage by workflow, live or at a past time; as root, the live view needs no daemon
    Top(top::Top),
    /// Show each workflow's total usage over a period
    Usage(usage::Usage),
    /// Show which resources a workflow waited for, and which workflows caused the wait
    Explain(explain::Explain),
    /// Show each resource's slowdown, and each workflow's load and wait on it
    Resources(recent::Recent),
    /// Show the latency of each workflow's requests
    Latency(recent::Recent),
    /// List the periods in which a workflow missed its latency target or waited far more than usual, with the culprits
    Incidents(incidents::Incidents),
    /// Set, list and clear limits
    #[command(subcommand)]
    Limit(limit::Limit),
    /// Manage the policy, which sets limits automatically for latency targets or fair shares
    #[command(subcommand)]
    Policy(policy::Policy),
    /// Show the policy's decisions, and the measurements behind each
    Decisions(policy::Decisions),
    /// Try a policy on a model of a cluster
    Simulate(simulate::Simulate),
    /// Work with files in the store
    Fs(fs::Fs),
    /// Run and watch jobs on the scheduler
    #[command(subcommand)]
    Job(job::Job),
    /// Emulate the `hadoop` command, for scripts and mrjob
    #[command(subcommand)]
    Hadoop(hadoop::Hadoop),
    /// Remove every throttle on this host, or with --dir those of one agent; needs no running daemon
    Release,
    /// Write the man pages, and completions for bash, fish and zsh
    Manual(manual::Manual),
    /// Show the cluster's health and its leaders; exit with 1 if there is a problem
    Status(operate::Status),
    /// Move a host's containers and blocks off it, so that it can be switched off
    Drain(operate::Drain),
    /// Back up the limits, the policy, the store's namespace and the jobs of a running cluster
    Backup(operate::Backup),
    /// Restore backups into the data folder of stopped masters
    Restore(operate::Restore),
    /// Create and revoke mTLS certificates and bearer tokens
    #[command(subcommand)]
    Certs(certs::Certs),
    /// Run the agent, which measures and throttles this host
    Agent(daemons::Agent),
    /// Run the controller, which keeps usage and limits for any number of agents
    Controller(daemons::Controller),
    /// Run the store's name node, which keeps the directory tree and knows where each block is
    NameNode(store::NameNode),
    /// Run one of the store's data nodes, which keeps blocks on one disk
    DataNode(store::DataNode),
    /// Run the scheduler's resource manager, which grants CPU and memory to jobs
    ResourceManager(scheduler::ResourceManager),
    /// Run one of the scheduler's node managers, which runs containers on this host
    NodeManager(scheduler::NodeManager),
    #[command(hide = true)]
    NodeGuardian { data: PathBuf },
    #[command(hide = true)]
    Mapreduce {
        name: String,
        #[command(flatten)]
        part: job::HadoopArgs,
    },
    #[command(hide = true)]
    Guardian { journal: PathBuf },
    #[command(name = "keeper", hide = true)]
    LeaseRenewer(run::LeaseRenewer),
}

fn main() -> ExitCode {
    let Arguments { command, cluster } = Arguments::parse();
    let mut builder = match command {
        Command::NameNode(_) | Command::DataNode(_) | Command::NodeManager(_) => {
            Builder::new_multi_thread()
        }
        _ => Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(command, &cluster));
        // A read of standard input cannot be cancelled, and must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(output::fail, |()| ExitCode::SUCCESS)
}

async fn dispatch(command: Command, cluster: &Cluster) -> anyhow::Result<()> {
    // What calls no daemon has to work whatever has become of the certificates.
    if !matches!(
        command,
        Command::Doctor(_)
            | Command::Simulate(_)
            | Command::Release
            | Command::Manual(_)
            | Command::Restore(_)
            | Command::Certs(_)
            | Command::NodeGuardian { .. }
            | Command::Guardian { .. }
    ) {
        tenantry_access::init(cluster.tls.as_deref())?;
    }
    match command {
        Command::Doctor(doctor) => doctor.run(),
        Command::Up(up) => up.run(cluster).await,
        Command::Demo(options) => demo::run(options).await,
        Command::Run(run) => run.run(cluster).await,
        Command::Attach(attach) => attach.run(cluster).await,
        Command::Detach(detach) => detach.run(cluster).await,
        Command::Split(split) => split.run(cluster).await,
        Command::Top(top) => top.run(cluster).await,
        Command::Usage(usage) => usage.run(cluster).await,
        Command::Resources(recent) => recent.resources(cluster).await,
        Command::Latency(recent) => recent.latency(cluster).await,
        Command::Incidents(incidents) => incidents.run(cluster).await,
        Command::Limit(limit) => limit.run(cluster).await,
        Command::Explain(explain) => explain.run(cluster).await,
        Command::Policy(policy) => policy.run(cluster).await,
        Command::Decisions(decisions) => decisions.run(cluster).await,
        Command::Simulate(simulate) => simulate.run(),
        Command::Fs(fs) => fs.run(cluster),
        Command::Job(job) => job.run(cluster),
        Command::Hadoop(hadoop) => hadoop.run(cluster),
        Command::Release => limit::release(cluster),
        Command::Manual(manual) => manual.run(&Arguments::command()),
        Command::Status(status) => status.run(cluster).await,
        Command::Drain(drain) => drain.run(cluster),
        Command::Backup(backup) => backup.run(cluster),
        Command::Restore(restore) => restore.run(cluster),
        Command::Certs(certs) => certs.run(),
        Command::Agent(agent) => agent.run(cluster).await,
        Command::Controller(controller) => controller.run(cluster).await,
        Command::NameNode(name_node) => name_node.run(cluster).await,
        Command::DataNode(data_node) => data_node.run(cluster).await,
        Command::ResourceManager(manager) => manager.run(cluster).await,
        Command::NodeManager(manager) => manager.run(cluster).await,
        Command::NodeGuardian { data } => tenantry_node_manager::guard(&data),
        Command::Mapreduce { name, part } => builtin::container(&name, &part.words),
        Command::Guardian { journal } => daemons::guardian(&journal),
        Command::LeaseRenewer(renewer) => renewer.run(cluster).await,
    }
}
