//! `tenantry job`: applications on the scheduler.

mod distributed_shell;
mod logs;
mod run;
mod status;

use clap::{Args, Subcommand};
use tenantry_mapreduce::builtin;

use crate::cluster::Cluster;

#[derive(Subcommand)]
pub enum Job {
    /// Run a Hadoop Streaming job
    #[command(disable_help_flag = true)]
    Streaming(HadoopArgs),
    /// Run wordcount, grep, secondarysort, teragen, terasort or teravalidate
    #[command(disable_help_flag = true)]
    Example(HadoopArgs),
    /// Run any command in containers
    Run(Box<run::Run>),
    /// List the jobs
    List(status::List),
    /// Show one job's progress and counters
    Status(status::JobArgs),
    /// Print the logs of a job's containers
    Logs(logs::Logs),
    /// Kill a job, and wait until all its containers have ended
    Kill(status::JobArgs),
    /// Show the nodes and the queues
    Cluster(status::Overview),
    // Stored jobs run it by this name.
    #[command(name = "foreman", hide = true)]
    DistributedShell(distributed_shell::DistributedShell),
}

/// A command line in Hadoop's style, which the MapReduce library reads.
#[derive(Args)]
pub struct HadoopArgs {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub words: Vec<String>,
}

impl HadoopArgs {
    /// As the arguments of `command`, with the flags that came before it.
    pub fn of(self, command: &str, cluster: &Cluster) -> Vec<String> {
        let places = [("--dir", &cluster.dir), ("--token-file", &cluster.token_file)];
        let flags = places
            .into_iter()
            .filter_map(|(flag, path)| Some(format!("{flag}={}", path.as_ref()?.display())));
        [format!("tenantry {command}")].into_iter().chain(flags).chain(self.words).collect()
    }
}

impl Job {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        match self {
            Self::Streaming(words) => builtin::streaming(words.of("job streaming", cluster)),
            Self::Example(words) => builtin::example(words.of("job example", cluster)),
            Self::Run(run) => run.run(cluster),
            Self::List(list) => list.run(cluster),
            Self::Status(args) => args.status(cluster),
            Self::Logs(logs) => logs.run(cluster),
            Self::Kill(args) => args.kill(cluster),
            Self::Cluster(overview) => overview.run(cluster),
            Self::DistributedShell(distributed_shell) => distributed_shell.run(),
        }
    }
}
