//! The mount table, as findmnt reads it from `/proc/self/mountinfo`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::Run;

/// One mounted file system.
#[derive(Deserialize)]
pub struct Mount {
    pub target: PathBuf,
    pub fstype: String,
}

/// Every mount that this process can see, oldest first.
pub fn all() -> Result<Vec<Mount>> {
    #[derive(Deserialize)]
    struct Table {
        filesystems: Vec<Mount>,
    }

    let arguments = ["--kernel", "--list", "--json", "--output=TARGET,FSTYPE"];
    let json = Command::new("findmnt").args(arguments).read()?;
    Ok(serde_json::from_str::<Table>(&json).context("cannot parse findmnt's output")?.filesystems)
}
