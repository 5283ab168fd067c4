//! The store's health, read from the name node's metrics.

use anyhow::{Context, ensure};
use tenantry_api::v1::StoreHealth;

use super::client::Endpoint;

pub fn fetch(name_node: &Endpoint) -> anyhow::Result<StoreHealth> {
    let page = name_node.get("/metrics")?;
    ensure!(!page.contains("tenantry_leader{daemon=\"name-node\"} 0"), "it is a standby");
    let gauge = |name: &str| {
        let prefix = format!("tenantry_store_{name} ");
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix)?.parse::<f64>().ok());
        value.map(|value| value as u64).context("it does not answer as a name node does")
    };
    Ok(StoreHealth {
        safe_mode: gauge("safe_mode")? != 0,
        live_nodes: gauge("live_nodes")?,
        dead_nodes: gauge("dead_nodes")?,
        files: gauge("files")?,
        blocks: gauge("blocks")?,
        missing_blocks: gauge("missing_blocks")?,
        under_replicated_blocks: gauge("under_replicated_blocks")?,
        spoilt_blocks: gauge("spoilt_blocks")?,
        used_bytes: gauge("used_bytes")?,
        available_bytes: gauge("available_bytes")?,
    })
}
