//! The store's health, as Prometheus text. What each workflow uses is in the controller's metrics.

use tenantry_api::v1::StoreHealth;
use tenantry_hdfs::{Kind, Result};
use tenantry_service::metrics::gauges;

use crate::namesystem::Overview;

/// Each metric's name, meaning and value.
pub fn metrics(overview: &Overview) -> [(&'static str, &'static str, u64); 15] {
    let Overview { totals, statistics, .. } = overview;
    [
        ("safe_mode", "In safe mode", overview.is_in_safe_mode.into()),
        ("files", "Files", totals.files),
        ("open_files", "Files being written", overview.open_files as u64),
        ("directories", "Directories", totals.directories),
        ("blocks", "Blocks", overview.blocks as u64),
        ("missing_blocks", "Blocks with no healthy replica", statistics.missing),
        ("under_replicated_blocks", "Blocks with too few replicas", statistics.under_replicated),
        (
            "spoilt_blocks",
            "Blocks with a corrupt or outdated replica",
            statistics.with_corrupt_replicas,
        ),
        ("live_nodes", "Live data nodes", overview.live_nodes as u64),
        ("dead_nodes", "Dead data nodes", overview.dead_nodes as u64),
        ("length_bytes", "Size of all files", totals.length),
        ("used_bytes", "Size of all replicas", statistics.used),
        ("orphaned_bytes", "Size of the replicas that a restore has left", overview.orphaned_bytes),
        ("available_bytes", "Room for more", statistics.available),
        ("capacity_bytes", "Size of the disks", statistics.capacity),
    ]
}

/// Those of them that the controller shows.
pub fn health(overview: &Overview) -> StoreHealth {
    StoreHealth {
        safe_mode: overview.is_in_safe_mode,
        live_nodes: overview.live_nodes as u64,
        dead_nodes: overview.dead_nodes as u64,
        files: overview.totals.files,
        blocks: overview.blocks as u64,
        missing_blocks: overview.statistics.missing,
        under_replicated_blocks: overview.statistics.under_replicated,
        spoilt_blocks: overview.statistics.with_corrupt_replicas,
        used_bytes: overview.statistics.used,
        available_bytes: overview.statistics.available,
    }
}

pub fn render(overview: &Overview) -> Result<String> {
    let metrics =
        metrics(overview).map(|(name, help, value)| (format!("store_{name}"), help, value));
    gauges(&[], metrics).map_err(|why| Kind::Io.because(why))
}
