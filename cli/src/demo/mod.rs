//! `tenantry demo`: a noisy neighbour, found and tamed with the commands that a user would type.

mod load;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tenantry_service::DataDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::sleep;

pub use self::load::Load;
use crate::output::print;
use crate::up::{Daemon, endpoints_file};

const SETTLE: Duration = Duration::from_millis(1200);
const MEASURE: Duration = Duration::from_secs(2);

pub async fn run() -> anyhow::Result<()> {
    tenantry_agent::require_root("run the demo")?;
    let interrupted = tenantry_service::termination()?;
    let folder = tempfile::Builder::new()
        .prefix("tenantry-demo-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let data = DataDir::new(folder.path().into());
    let mut up = Daemon::spawn(&data, &["up", "--any-port"])?;
    let mut demo = Demo { data, workloads: Vec::new() };
    let story = async {
        up.wait_until(async || endpoints_file(&demo.data).exists()).await?;
        demo.tell().await
    };
    let outcome = tokio::select! {
        outcome = story => outcome,
        () = interrupted => Err(anyhow::anyhow!("the demo was interrupted")),
    };
    for mut workload in demo.workloads {
        workload.kill().await.ok();
    }
    up.stop().await;
    outcome?;
    print("All is cleaned up. To watch your own host: sudo tenantry top")
}

struct Demo {
    data: DataDir,
    /// The web server first.
    workloads: Vec<Child>,
}

impl Demo {
    async fn tell(&mut self) -> anyhow::Result<()> {
        print("1. A small web server runs as the workflow `web`, on one CPU.")?;
        self.start("web", "web")?;
        let alone = self.requests_a_second().await?;
        print(format_args!("   Alone, it answers {alone:.0} requests a second.\n"))?;

        print("2. A batch job moves in beside it, as the workflow `batch`.")?;
        self.start("batch", "batch")?;
        let crowded = self.requests_a_second().await?;
        print(format_args!(
            "   Now web answers {crowded:.0}. The probes show who has the CPU, and who waits:"
        ))?;
        self.type_in(&["top", "--once"]).await?;

        print("3. A limit puts batch in its place.")?;
        self.type_in(&["limit", "set", "batch", "--cpu", "0.1"]).await?;
        let tamed = self.requests_a_second().await?;
        print(format_args!(
            "   Now web answers {tamed:.0} requests a second, {:.0}% of what it did alone.",
            100.0 * tamed / alone
        ))?;
        self.type_in(&["top", "--once"]).await?;

        print("4. The controller has kept the totals.")?;
        self.type_in(&["usage"]).await?;
        ensure!(
            tamed > 1.5 * crowded,
            "the limit did not help; `tenantry doctor` shows what this host can enforce"
        );
        Ok(())
    }

    fn tenantry(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .env("TENANTRY_DIR", self.data.path())
            .env_remove("TENANTRY_CONTROLLER")
            .process_group(0);
        Ok(command)
    }

    fn start(&mut self, workflow: &str, load: &str) -> anyhow::Result<()> {
        let mut command = self.tenantry()?;
        command
            .args(["run", "-w", workflow, "--"])
            .arg(std::env::current_exe()?)
            .args(["demo-load", load]);
        self.workloads.push(
            command
                .current_dir(self.data.path())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        Ok(())
    }

    async fn type_in(&self, arguments: &[&str]) -> anyhow::Result<()> {
        print(format_args!("\n   $ tenantry {}", arguments.join(" ")))?;
        let output = self.tenantry()?.args(arguments).output().await?;
        ensure!(
            output.status.success(),
            "that failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .try_for_each(|line| print(format_args!("   {line}")))?;
        print("")
    }

    async fn requests_a_second(&mut self) -> anyhow::Result<f64> {
        // The first answer only shows that it is running.
        self.ask_web().await?;
        sleep(SETTLE).await;
        self.ask_web().await?;
        sleep(MEASURE).await;
        self.ask_web().await
    }

    /// The web server's rate since it was last asked.
    async fn ask_web(&mut self) -> anyhow::Result<f64> {
        let mut ask = async || {
            let web = self.workloads.first_mut()?;
            web.stdin.as_mut()?.write_all(b"\n").await.ok()?;
            BufReader::new(web.stdout.as_mut()?).lines().next_line().await.ok()??.parse().ok()
        };
        ask().await.context("the demo's web server has stopped")
    }
}
