//! `tenantry fs load`: a load generator, for the store or any HDFS.

mod clients;
mod requests;
mod stats;
mod work_dirs;

use std::panic::resume_unwind;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use clap::{Args, value_parser};
use tenantry_api::v1::PushLatencyRequest;
use tenantry_model::{Rate, Unit};
use tokio::runtime::Builder;
use tokio::time::sleep;

use self::clients::Clients;
use self::requests::RequestSpec;
use self::stats::{Line, Period};
use self::work_dirs::WorkDirs;
use super::Session;
use crate::cluster::{Cluster, Controller, answer};
use crate::flags;
use crate::lifecycle::raise_open_file_limit;
use crate::output::{self, Failure};

const OPEN_LOOP_CLIENTS: u16 = 32;
const PUSH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Load {
    #[command(flatten)]
    spec: RequestSpec,
    /// The maximum number of concurrent requests [default: 1, or 32 with --rate]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=1024))]
    clients: Option<u16>,
    /// Open loop: send at this rate, such as 100/s, and time each request from when it was due [default: closed loop]
    #[arg(long, value_parser = flags::rate(Unit::Operations))]
    rate: Option<Rate>,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long = "for", value_name = "TIME", value_parser = flags::period)]
    length: Option<Duration>,
    /// Work in this directory, and keep its data for the next run [default: a temporary one in /user/NAME]
    #[arg(long, value_name = "DIR")]
    path: Option<String>,
    /// Create the data to be read or listed, and exit
    #[arg(long, requires = "path")]
    prepare: bool,
    /// Push the latencies to the controller, for the workflow's latency target
    #[arg(long)]
    push: bool,
    /// Print a line of JSON for each second, and one for the total
    #[arg(long)]
    json: bool,
}

impl Load {
    /// The commands of `fs` block the caller's runtime, so this has one of its own. Its worker handles
    /// signals while a call to the name node blocks.
    pub fn run(self, session: &mut Session, cluster: &Cluster) -> anyhow::Result<()> {
        let run = || {
            Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()?
                .block_on(self.run_async(session, cluster))
        };
        std::thread::scope(|threads| threads.spawn(run).join())
            .unwrap_or_else(|panic| resume_unwind(panic))
    }

    async fn run_async(&self, session: &mut Session, cluster: &Cluster) -> anyhow::Result<()> {
        self.spec.check().map_err(|why| Failure::BadUsage(why.to_string()))?;
        let controller = if self.push { Some(cluster.controller().await?) } else { None };
        let dirs = WorkDirs::new(session, self.path.as_deref())?;
        raise_open_file_limit()?;
        let outcome = match self.spec.prepare(&mut session.name_node, &dirs) {
            Ok(()) if !self.prepare => self.drive(session, &dirs, controller).await,
            prepared => prepared.context("cannot prepare the load"),
        };
        outcome.and(dirs.clear(&mut session.name_node))
    }

    async fn drive(
        &self,
        session: &Session,
        dirs: &WorkDirs,
        controller: Option<Controller>,
    ) -> anyhow::Result<()> {
        let count = self.clients.unwrap_or(self.rate.map_or(1, |_| OPEN_LOOP_CLIENTS));
        let requesters = (0..count)
            .map(|number| self.spec.requester(session.name_node.sibling(), dirs, (number, count)));
        let clients = Clients::start(requesters.collect::<Result<_, _>>()?, self.rate)?;
        let mut total = Period::default();
        let ended = tokio::select! {
            failed = self.report(&clients, &mut total) => failed,
            failed = push(controller, &session.workflow, &clients) => failed,
            () = sleep(self.length.unwrap_or(Duration::MAX)) => Ok(()),
            () = dirs.interruption() => Ok(()),
        };
        total += &clients.take_period();
        let line = Line::total(&total, clients.backlog());
        clients.stop().await;
        ended?;
        self.show(&line)?;
        let why = total.first_error.unwrap_or_default();
        ensure!(total.errors == 0, "{} requests have failed, the first with: {why}", total.errors);
        Ok(())
    }

    /// Seconds end with the clock's, so that the lines of several loads can be laid side by side.
    async fn report(&self, clients: &Clients, total: &mut Period) -> anyhow::Result<()> {
        if !self.json {
            output::print(Line::HEADINGS)?;
        }
        loop {
            let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
            sleep(Duration::from_secs(now.as_secs() + 1) - now).await;
            let second = clients.take_period();
            *total += &second;
            self.show(&Line::second(&second, total, clients.backlog()))?;
        }
    }

    fn show(&self, line: &Line) -> anyhow::Result<()> {
        if self.json { output::print(serde_json::to_string(line)?) } else { output::print(line) }
    }
}

/// Ends only with an error, and only if the first push fails: a load outlasts its controller.
async fn push(
    controller: Option<Controller>,
    workflow: &str,
    clients: &Clients,
) -> anyhow::Result<()> {
    let Some(mut controller) = controller else { return std::future::pending().await };
    let mut has_pushed = false;
    loop {
        sleep(PUSH_INTERVAL).await;
        let seconds = clients.take_latencies();
        if seconds.is_empty() {
            continue;
        }
        let request = PushLatencyRequest { workflow: workflow.into(), seconds };
        let pushed = answer(controller.push_latency(request)).await;
        if !std::mem::replace(&mut has_pushed, true) {
            pushed.context("cannot push latencies")?;
        }
    }
}
