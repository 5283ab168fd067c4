//! The flags that give a workflow's rates, to `limit set` and to `run`, and the request that they make.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use tenantry_api::v1::{DescribeRequest, SetLimitsRequest};
use tenantry_model::{AnyPoint, Label, Point, Rate, Unit, Workflow};

use crate::cluster::{Cluster, answer};
use crate::flags::rate;
use crate::output::Failure;

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// CPU time in cores, such as 0.5
    #[arg(long, value_name = "CORES", value_parser = rate(Unit::Cores), allow_hyphen_values = true)]
    cpu: Option<Rate>,
    /// Reads from disks, such as 20MiB/s
    #[arg(long, value_name = "RATE", value_parser = rate(Unit::Bytes), allow_hyphen_values = true)]
    disk_read: Option<Rate>,
    /// Writes to disks, such as 20MB/s
    #[arg(long, value_name = "RATE", value_parser = rate(Unit::Bytes), allow_hyphen_values = true)]
    disk_write: Option<Rate>,
    /// Disk reads and writes per second together, such as 500/s
    #[arg(long, value_name = "RATE", value_parser = rate(Unit::Operations), allow_hyphen_values = true)]
    disk_iops: Option<Rate>,
    /// Apply the disk limits only to the device that holds this folder
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Apply the disk limits only to this whole device, such as sda
    #[arg(long, value_name = "NAME", conflicts_with = "path")]
    device: Option<Label>,
    /// Bytes sent, such as 100Mbit/s
    #[arg(long, value_name = "RATE", value_parser = rate(Unit::Bytes), allow_hyphen_values = true)]
    net_out: Option<Rate>,
    /// Bytes received, such as 100Mbit/s
    #[arg(long, value_name = "RATE", value_parser = rate(Unit::Bytes), allow_hyphen_values = true)]
    net_in: Option<Rate>,
    /// Memory with the page cache, such as 2GiB; it forces reclaim, and never an OOM kill
    #[arg(long, value_name = "SIZE", value_parser = rate(Unit::Size), allow_hyphen_values = true)]
    memory: Option<Rate>,
    /// Any control point by name, such as a daemon's store.rpc=500/s
    #[arg(long, value_name = "POINT=RATE", value_parser = point_and_rate)]
    point: Vec<(AnyPoint, Rate)>,
}

impl Limits {
    /// The unit in which each `--point` was typed.
    pub fn typed_units(&self) -> Vec<(String, Unit)> {
        self.point.iter().map(|(point, rate)| (point.to_string(), rate.unit())).collect()
    }

    /// The rates and the device, or the mistake in the flags. It needs no daemon.
    pub fn check(&self) -> anyhow::Result<(BTreeMap<AnyPoint, Rate>, Option<Label>)> {
        let flags = [
            self.cpu,
            self.disk_read,
            self.disk_write,
            self.disk_iops,
            self.net_out,
            self.net_in,
            self.memory,
        ];
        let flagged = Point::FOR_OPERATORS
            .into_iter()
            .zip(flags)
            .filter_map(|(point, rate)| Some((point.into(), rate?)));
        let mut rates: BTreeMap<AnyPoint, Rate> = BTreeMap::new();
        for (point, rate) in flagged.chain(self.point.clone()) {
            ensure!(
                rates.insert(point.clone(), rate).is_none(),
                Failure::BadUsage(format!("{point} is given twice"))
            );
        }
        let is_narrowed = self.path.is_some() || self.device.is_some();
        ensure!(
            !is_narrowed || rates.keys().any(AnyPoint::is_disk),
            Failure::BadUsage("--path and --device narrow a disk limit; add --disk-read, --disk-write or --disk-iops".into())
        );

        let device = self
            .path
            .as_deref()
            .map(tenantry_agent::device_under)
            .transpose()?
            .or(self.device.clone());
        Ok((rates, device))
    }

    /// A request for these limits, on one `host` or on all. It has no rates if none were given.
    pub async fn request(
        self,
        workflow: &Workflow,
        host: Option<&str>,
        cluster: &Cluster,
    ) -> anyhow::Result<SetLimitsRequest> {
        let (rates, device) = self.check()?;
        let is_narrowed = device.is_some();
        let here = if is_narrowed { local_agents_name(cluster).await } else { None };
        if let (Some(_), Some(host), Some(here)) = (&self.path, host, &here) {
            ensure!(
                host == here,
                "--path is looked up here on {here}; for a disk on {host}, use --device"
            );
        }
        let device_host = match (is_narrowed && host.is_none(), here) {
            (false, _) => None,
            (true, Some(here)) => Some(here),
            (true, None) => Some(tenantry_agent::Config::load(None)?.host()?.to_string()),
        };
        Ok(SetLimitsRequest {
            workflow: workflow.to_string(),
            rates: rates
                .into_iter()
                .map(|(point, rate)| (point.to_string(), rate.per_second()))
                .collect(),
            host: host.map(Into::into),
            device: device.map(|device| device.to_string()),
            device_host,
            ..SetLimitsRequest::default()
        })
    }
}

async fn local_agents_name(cluster: &Cluster) -> Option<String> {
    Some(answer(cluster.agent().await.ok()?.describe(DescribeRequest {})).await.ok()?.name)
}

fn point_and_rate(text: &str) -> anyhow::Result<(AnyPoint, Rate)> {
    let (point, rate) = text.split_once('=').context("write it like disk-write=20MiB/s")?;
    let point = AnyPoint::for_operator(point.trim())?;
    let rate = Rate::parse(rate, point.unit())?;
    Ok((point, rate))
}
