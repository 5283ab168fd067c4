//! `tenantry doctor`

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use tenantry_agent::{Check, Verdict};

use crate::output::Heading::Text;
use crate::output::{self, Column, Failure};

#[derive(Args)]
pub struct Doctor {
    /// Test the probes on this cgroup only
    #[arg(long, value_name = "CGROUP", default_value = "/")]
    scope: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<()> {
        let checks = tenantry_agent::check_host(&self.scope);
        let columns: &[Column<Check>] = &[
            (Text("CHECK"), |check| check.name.clone()),
            (Text("STATUS"), |check| match check.status {
                Verdict::Ok => "ok".into(),
                Verdict::Limited => "limited".into(),
                Verdict::Failed => "FAILED".into(),
            }),
            (Text("DETAIL"), |check| check.detail.clone()),
        ];
        if self.json {
            output::print_json(&serde_json::json!({ "checks": checks }))?;
        } else {
            output::print(output::table_of(columns, &checks))?;
        }
        ensure!(checks.iter().all(|check| check.status != Verdict::Failed), Failure::Quiet(1));
        Ok(())
    }
}
