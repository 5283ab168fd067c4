//! `tenantry status`: who leads, and whether anything needs an operator.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;
use tenantry_api::v1::{HostsRequest, LimitsRequest, PolicyRequest};
use tenantry_hdfs::calls;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::Nothing;
use tenantry_hdfs::wire::list_nodes::Which;
use tenantry_hdfs::wire::set_safe_mode::Action;
use tenantry_service::journal::{HaState, Master};
use tenantry_yarn::calls::{LIST, OVERVIEW};
use tenantry_yarn::{ConnectOptions, Session};

use super::masters::{MasterStatus, query_masters};
use crate::cluster::{Cluster, answer};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Failure};
use crate::{policy, spelling};

/// For a name node that has just said that it leads.
const RPC_TIMEOUT: Duration = Duration::from_secs(10);
/// Too little for a checkpoint of even a small journal.
const FULL_BELOW_BYTES: u64 = 4 << 20;
const RENEW_WITHIN_SECONDS: u64 = 30 * 86_400;

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: ConnectOptions,
}

#[derive(Default, Serialize)]
struct Report {
    masters: Vec<Row>,
    fleet: Option<Fleet>,
    store: Option<Store>,
    scheduler: Option<Scheduler>,
    problems: Vec<String>,
    /// These do not change the exit code.
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    daemon: &'static str,
    address: String,
    state: &'static str,
    #[serde(rename = "standing")]
    ha_state: Option<HaState>,
}

#[derive(Serialize)]
struct Fleet {
    /// How many run each version.
    agents: BTreeMap<String, usize>,
    limits: usize,
    enforced_limits: usize,
    /// How many latency targets are in each state.
    targets: BTreeMap<String, usize>,
}

#[derive(Serialize)]
struct Store {
    live_nodes: usize,
    dead_nodes: usize,
    safe_mode: bool,
    missing_blocks: u64,
    under_replicated_blocks: u64,
}

#[derive(Serialize)]
struct Scheduler {
    live_nodes: usize,
    dead_nodes: usize,
    drained_nodes: usize,
    unfinished_jobs: usize,
}

impl Status {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let session = cluster.session(self.connect)?;
        let (masters, mut report) = (query_masters(cluster, &session)?, Report::default());
        for kind in masters.chunk_by(|a, b| a.master == b.master) {
            let master = kind[0].master;
            let outcome = match master {
                _ if !kind.iter().any(MasterStatus::leads) => Err(anyhow::anyhow!("none leads")),
                Master::Controller => report.ask_controller(cluster).await,
                Master::NameNode => report.ask_name_node(&session),
                Master::ResourceManager => report.ask_resource_manager(&session),
            };
            report.problems.extend(outcome.err().map(|why| format!("{master}: {why:#}")));
        }
        masters.into_iter().for_each(|status| report.add(status));
        if self.json { output::print_json(&report) } else { output::print(report.text()) }?;
        ensure!(report.problems.is_empty(), Failure::Quiet(1));
        Ok(())
    }
}

impl Report {
    fn add(&mut self, MasterStatus { master, address, answer }: MasterStatus) {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let (state, problem) = match &answer {
            Err(why) => ("unreachable", Some(format!("{why:#}"))),
            Ok((ha_state, _)) => {
                let expiry = ha_state
                    .certificate_expires_seconds
                    .filter(|end| *end < now + RENEW_WITHIN_SECONDS);
                let expiry = expiry.map(|end| {
                    format!("its certificate expires in {} days", end.saturating_sub(now) / 86_400)
                });
                let is_full = ha_state.disk_available_bytes.is_some_and(|it| it < FULL_BELOW_BYTES);
                let full = is_full.then(|| "the disk of its data folder is full".into());
                (
                    if ha_state.is_leader { "leader" } else { "standby" },
                    ha_state.problem.clone().or(full).or(expiry),
                )
            }
        };
        self.problems.extend(problem.map(|why| format!("{master} at {address}: {why}")));
        self.masters.push(Row {
            daemon: master.name(),
            address,
            state,
            ha_state: answer.ok().map(|it| it.0),
        });
    }

    /// Each is a count, and what it counts. Those above zero are problems.
    fn add_problems<const N: usize>(&mut self, counts: [(u64, &str); N]) {
        let found = counts.into_iter().filter(|(count, _)| *count > 0);
        self.problems.extend(found.map(|(count, what)| format!("{what}: {count}")));
    }

    async fn ask_controller(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        let (mut controller, mut agents) = (cluster.controller().await?, BTreeMap::new());
        let mut protected = BTreeSet::new();
        let reply = answer(controller.list_hosts(HostsRequest {})).await?;
        self.warnings.extend(reply.warnings);
        for host in reply.hosts {
            protected.extend(host.protect.iter().flat_map(|name| name.parse()));
            *agents.entry(host.version).or_default() += 1;
        }
        let limits = answer(controller.list_limits(LimitsRequest {})).await?.limits;
        let enforced_limits = limits.iter().filter(|limit| limit.enforced).count();
        let running = answer(controller.get_policy(PolicyRequest {})).await?.policy;
        let mut targets = BTreeMap::new();
        for slo in running.iter().flat_map(|policy| &policy.slos) {
            *targets.entry(slo.state.clone()).or_default() += 1;
            let why = slo.reason.as_ref().filter(|_| !slo.has_data || slo.state == "unmeasured");
            self.warnings
                .extend(why.map(|why| format!("{}'s target has no data: {why}", slo.workflow)));
        }
        let unknown =
            spelling::warnings(&mut controller, &policy::names_in(running.as_ref())).await?;
        self.warnings.extend(unknown.iter().map(|warning| format!("in the policy, {warning}")));
        let unknown = spelling::warnings(&mut controller, &protected).await?;
        self.warnings
            .extend(unknown.iter().map(|one| format!("under an agent's `protect`, {one}")));
        self.fleet = Some(Fleet { agents, limits: limits.len(), enforced_limits, targets });
        Ok(())
    }

    fn ask_name_node(&mut self, session: &Session) -> anyhow::Result<()> {
        let mut name_node = Connection::new(&session.name_node()?, calls::NAME_NODE, &session.user)
            .with_timeout(RPC_TIMEOUT);
        let mut count = |which| name_node.nodes(which).map(|nodes| nodes.len());
        let (live_nodes, dead_nodes) = (count(Which::Live)?, count(Which::Dead)?);
        let total = name_node.call(calls::STATISTICS, Nothing {})?;
        let safe_mode = name_node.safe_mode(Action::Get)?;
        self.add_problems([
            (dead_nodes as u64, "dead data nodes"),
            (total.missing, "missing blocks"),
        ]);
        self.problems.extend(safe_mode.then(|| "the store is in safe mode".into()));
        let (missing_blocks, under_replicated_blocks) = (total.missing, total.under_replicated);
        self.store = Some(Store {
            live_nodes,
            dead_nodes,
            safe_mode,
            missing_blocks,
            under_replicated_blocks,
        });
        Ok(())
    }

    fn ask_resource_manager(&mut self, session: &Session) -> anyhow::Result<()> {
        let resource_manager = session.reader()?;
        let nodes = resource_manager.call_blocking(OVERVIEW, &())?.nodes;
        let jobs = resource_manager.call_blocking(LIST, &())?;
        // A node that has been restarted on another port is no loss.
        let host = |node: &tenantry_yarn::status::NodeStatus| {
            tenantry_yarn::messages::host_of(&node.address).to_owned()
        };
        let live: BTreeSet<_> = nodes.iter().filter(|node| node.is_alive).map(host).collect();
        let scheduler = Scheduler {
            live_nodes: nodes.iter().filter(|node| node.is_alive).count(),
            dead_nodes: nodes
                .iter()
                .filter(|node| !node.is_draining && !live.contains(&host(node)))
                .count(),
            drained_nodes: nodes.iter().filter(|node| node.is_draining).count(),
            unfinished_jobs: jobs.iter().filter(|job| !job.state.is_final()).count(),
        };
        self.add_problems([(scheduler.dead_nodes as u64, "dead node managers")]);
        self.scheduler = Some(scheduler);
        Ok(())
    }

    fn text(&self) -> String {
        let row = |Row { daemon, address, state, ha_state }: &Row| {
            let known = ha_state
                .iter()
                .flat_map(|it| [it.version.clone(), it.journal.clone(), it.index.to_string()]);
            [daemon, address.as_str(), state].map(String::from).into_iter().chain(known).collect()
        };
        let headings = [
            Text("MASTER"),
            Text("ADDRESS"),
            Text("STATE"),
            Text("VERSION"),
            Text("JOURNAL"),
            Number("RECORD"),
        ];
        let mut lines = Vec::new();
        if let Some(Fleet { agents, limits, enforced_limits, targets }) = &self.fleet {
            let versions: Vec<_> =
                agents.iter().map(|(version, count)| format!("{count} of {version}")).collect();
            let agents = if versions.is_empty() { "none".into() } else { versions.join(", ") };
            lines.push(format!("agents: {agents}"));
            lines.push(format!("limits: {limits} set, {enforced_limits} enforced"));
            let states: Vec<_> =
                targets.iter().map(|(state, count)| format!("{count} {state}")).collect();
            lines.extend((!states.is_empty()).then(|| format!("targets: {}", states.join(", "))));
        }
        if let Some(Store { live_nodes, under_replicated_blocks: short, .. }) = &self.store {
            lines.push(format!(
                "data nodes: {live_nodes} live; blocks with too few replicas: {short}"
            ));
        }
        if let Some(Scheduler { live_nodes, drained_nodes, unfinished_jobs, .. }) = &self.scheduler
        {
            lines.push(format!("node managers: {live_nodes} live, {drained_nodes} drained; unfinished jobs: {unfinished_jobs}"));
        }
        lines.extend(self.warnings.iter().map(|warning| format!("WARNING: {warning}")));
        lines.extend(self.problems.iter().map(|problem| format!("PROBLEM: {problem}")));
        let lines: Vec<_> = lines.iter().map(|line| output::printable(line)).collect();
        format!(
            "{}\n\n{}",
            output::table(&headings, self.masters.iter().map(row)),
            lines.join("\n")
        )
    }
}
