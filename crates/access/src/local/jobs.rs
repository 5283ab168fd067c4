//! Which jobs run as which UID on this host. Node managers write that, and any daemon reads it.
//!
//! Each job has a file in the folder of its UID. Only root can write there.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Has a folder for each UID.
pub const REGISTRY: &str = "/run/tenantry-jobs";
/// For tenants with no account. These are above the usual ranges of subordinate IDs, of systemd's
/// containers and of SSSD.
pub const RESERVED_UIDS: Range<u32> = 2_100_000_000..2_140_000_000;
/// More than a resource manager runs at once.
const MAX_JOBS: usize = 8192;

/// A job that has containers on this host.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// Who it is to the store and the scheduler.
    pub user: String,
    /// What it is charged to.
    pub workflow: String,
}

/// Where the files of a UID's jobs are.
pub fn folder_of(uid: u32) -> PathBuf {
    Path::new(REGISTRY).join(uid.to_string())
}

/// The jobs of one UID.
pub fn running_as(uid: u32) -> Vec<Job> {
    let files = fs::read_dir(folder_of(uid)).into_iter().flatten().flatten().take(MAX_JOBS);
    files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok()).collect()
}
