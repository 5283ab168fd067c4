//! The demo's victim: `fs load`, and the latency that it reports.

use std::process::Stdio;

use anyhow::Context;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

const LOAD: &str = "fs -w reader load read --data 4MiB --replication 1 --rate 50/s --push --json";

pub struct Reader {
    pub process: Child,
    /// Of the last second, in seconds.
    p99: watch::Receiver<f64>,
}

impl Reader {
    /// It runs in its workflow's cgroup, so that its own wait for the CPU is counted too.
    pub fn start(mut tenantry: Command) -> anyhow::Result<Self> {
        tenantry.args(["run", "-w", "reader", "--"]).arg(std::env::current_exe()?);
        let mut process = tenantry.args(LOAD.split(' ')).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        let (report, p99) = watch::channel(0.0);
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let second: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
                // If no read has ended in it, they take a second at least.
                report.send_replace(second["p99_seconds"].as_f64().unwrap_or(1.0));
            }
        });
        Ok(Self { process, p99 })
    }

    /// The median p99 of the next seconds.
    pub async fn p99(&mut self, seconds: usize) -> anyhow::Result<f64> {
        self.p99.mark_unchanged();
        let mut each = Vec::new();
        for _ in 0..seconds {
            self.p99.changed().await.context("the demo's reader has stopped")?;
            each.push(*self.p99.borrow_and_update());
        }
        each.sort_by(f64::total_cmp);
        Ok(each[seconds / 2])
    }
}
