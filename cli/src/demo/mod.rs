//! `tenantry demo`: noisy neighbours, found and throttled with the commands that a user would type.

mod postgresql;
mod reader;

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tenantry_model::show_time;
use tenantry_service::DataDir;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use self::reader::Reader;
use crate::output::print;
use crate::up::{Daemon, endpoints_file};

/// The input grows for this long. So sorting it takes about half a minute, on any machine.
const GENERATE_FOR: Duration = Duration::from_secs(8);
const ROWS_PER_PIECE: u32 = 500_000;
const MAX_PIECES: u32 = 30;
const SORT: &str = "job example terasort -w sort -input /random/* -output /sorted -D dfs.replication=1 -numReduceTasks 6 --detach";
const JOB_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Options {
    /// Run only this scene [default: both]
    scene: Option<Scene>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Scene {
    /// One role of PostgreSQL slows another down, and is limited
    Postgresql,
    /// A sort job slows a reader down, and a policy restores its latency
    Sort,
}

pub async fn run(Options { scene }: Options) -> anyhow::Result<()> {
    tenantry_agent::require_root("run the demo")?;
    pin_to_one_cpu()?;
    let interrupted = tenantry_service::termination()?;
    // The usual folder may be in memory, and the data can come to gigabytes.
    let folder = tempfile::Builder::new()
        .prefix("tenantry-demo-")
        .tempdir_in(std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()))
        .context("cannot make a temporary folder")?;
    let data = DataDir::new(folder.path().into());
    let mut up = Daemon::spawn(&data, &["up", "--any-port", "--nodes", "3"])?;
    let mut demo = Demo { data, postgresql: None, reader: None };
    let steps = async {
        up.wait_until(async || endpoints_file(&demo.data).exists()).await?;
        let url = std::fs::read_to_string(demo.data.controller_url())?;
        print_line!("Tenantry is up, on one CPU. Watch along at {}\n", url.trim())?;
        if scene != Some(Scene::Sort) {
            demo.run_postgresql_scene().await?;
        }
        if scene != Some(Scene::Postgresql) {
            demo.run_sort_scene().await?;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = steps => outcome,
        () = interrupted => Err(anyhow::anyhow!("the demo was interrupted")),
    };
    demo.stop_postgresql().await;
    demo.stop_reader().await;
    up.stop().await;
    outcome?;
    print("All is cleaned up. To watch your own host: sudo tenantry top")
}

/// With all that it starts, so that the largest machine is crowded too.
fn pin_to_one_cpu() -> std::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut last = CpuSet::new();
    last.set((0..CpuSet::MAX_CPU).rfind(|cpu| allowed.is_set(*cpu)).unwrap_or(0));
    Ok(sched_setaffinity(None, &last)?)
}

struct Demo {
    data: DataDir,
    postgresql: Option<Child>,
    reader: Option<Reader>,
}

impl Demo {
    async fn run_sort_scene(&mut self) -> anyhow::Result<()> {
        print(
            "Tenantry has a store and a scheduler too. A job fills the store with data to sort.\n",
        )?;
        let megabytes = self.generate().await?;

        print("1. The workflow `reader` reads 8 KiB from the store, 50 times a second.")?;
        self.reader = Some(Reader::start(self.tenantry()?)?);
        let alone = self.p99().await?;
        print_line!("   Alone, 99% of its reads take under {}.\n", show_time(alone))?;

        print_line!("2. A MapReduce job starts to sort {megabytes} MB, as the workflow `sort`.")?;
        let (job, began) = (self.show_and_run(SORT).await?, Instant::now());
        let contended = self.p99().await?;
        print_line!("   Now they take up to {}. Who is to blame?", show_time(contended))?;
        self.show_and_run("explain reader --since 5s").await?;

        // Halfway between the two, as latencies go.
        let target = (1e4 * (alone * contended).sqrt()).ceil() / 10.0;
        print_line!(
            "3. A policy gives reader a target of {target} ms, and finds out whom to throttle."
        )?;
        let policy = format!("kind = 'latency-slo'\nworkflow.reader.latency = '{target}ms'\n");
        std::fs::write(self.data.path().join("policy.toml"), policy)?;
        self.show_and_run("policy apply policy.toml").await?;
        let throttled = self.p99().await?;
        print_line!("   Now they take under {}, and the sort goes on.", show_time(throttled))?;
        self.show_and_run("policy show").await?;
        ensure!(
            1e3 * throttled <= target,
            "the policy has not met the target; `tenantry doctor` shows what this host can enforce"
        );

        // On a noisy host the target may leave the job next to nothing, for as long as the reader stays.
        print("4. The reader leaves, and the policy lifts the throttle by itself.")?;
        self.stop_reader().await;
        self.await_success(job.trim()).await?;
        print_line!("   The job has finished, after {} s.\n", began.elapsed().as_secs())
    }

    /// Returns its size in megabytes.
    async fn generate(&self) -> anyhow::Result<u32> {
        let (began, mut pieces) = (Instant::now(), 0);
        while began.elapsed() < GENERATE_FOR && pieces < MAX_PIECES {
            let flags =
                format!("-D rows={ROWS_PER_PIECE} -D dfs.replication=1 -output /random/{pieces}");
            self.output(&format!("job example teragen -w setup {flags}")).await?;
            pieces += 1;
        }
        Ok(pieces * ROWS_PER_PIECE / 10_000)
    }

    /// The reader's, once the last change has had time to show.
    async fn p99(&mut self) -> anyhow::Result<f64> {
        let reader = self.reader.as_mut().context("no reader")?;
        reader.p99(3).await?;
        reader.p99(3).await
    }

    async fn stop_reader(&mut self) {
        if let Some(mut reader) = self.reader.take() {
            reader.process.kill().await.ok();
        }
    }

    async fn await_success(&self, job: &str) -> anyhow::Result<()> {
        let began = Instant::now();
        loop {
            let status = self.output(&format!("job status {job} --json")).await?;
            let status: tenantry_yarn::status::Status = serde_json::from_str(&status)?;
            if status.state.is_final() {
                let state = status.state.name();
                ensure!(
                    state == "finished",
                    "the job has {state}: {}",
                    status.message.unwrap_or_default()
                );
                return Ok(());
            }
            if began.elapsed() > JOB_TIMEOUT {
                self.show_and_run(&format!("job status {job}")).await?;
                self.show_and_run("policy show").await?;
                bail!("the job has not ended in {JOB_TIMEOUT:?}");
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn tenantry(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        for elsewhere in ["TENANTRY_CONTROLLER", "TENANTRY_NAME_NODE", "TENANTRY_RESOURCE_MANAGER"]
        {
            command.env_remove(elsewhere);
        }
        command.env("TENANTRY_DIR", self.data.path()).current_dir(self.data.path());
        command.process_group(0).kill_on_drop(true);
        Ok(command)
    }

    async fn output(&self, arguments: &str) -> anyhow::Result<String> {
        let output = self.tenantry()?.args(arguments.split(' ')).output().await?;
        ensure!(
            output.status.success(),
            "`tenantry {arguments}` has failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    /// Shows the command too, and what it prints.
    async fn show_and_run(&self, arguments: &str) -> anyhow::Result<String> {
        print_line!("\n   $ tenantry {arguments}")?;
        let output = self.output(arguments).await?;
        output.lines().try_for_each(|line| print_line!("   {line}"))?;
        print("").map(|()| output)
    }
}
