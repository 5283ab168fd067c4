//! What the submitter, the master and the tasks tell one another. All three are one program.

use std::fs;

use anyhow::{Context, Result};
use derive_more::Display;
use serde::{Deserialize, Serialize};
use tenantry_yarn::Name;
use tenantry_yarn::status::Counters;
use tenantry_yarn::store::Url;

use crate::{Settings, Split};

/// In each container's folder.
pub const DESCRIPTION: &str = ".tenantry-job.json";
/// After the program, the first argument in a container.
pub const MASTER: &str = "--as-master";
pub const TASK: &str = "--as-task";
/// The part of a task that is reported as done when it has read all its input.
pub const INPUT_DONE: f64 = 0.9;

tenantry_rpc::methods! { json, 2 << 20;
    /// A task's heartbeat to its master.
    REPORT = "/tenantry.v1.JobMaster/Report": Report => Vec<MapOutput>,
}

/// The job, but for its splits, which only the master reads.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub settings: Settings,
    /// What runs in its containers.
    pub program: Vec<String>,
    pub output: Url,
    /// A hidden directory beside the output.
    pub scratch: Url,
    pub is_uber: bool,
}

impl Description {
    pub fn read() -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(DESCRIPTION)?)?);
        read().context("cannot read the job's description")
    }

    pub fn splits(&self) -> Url {
        self.scratch.join("splits.json")
    }

    /// Has a directory for each attempt that has written files of its own. Those of successful ones join the parts.
    pub fn side_files(&self) -> Url {
        self.scratch.join("side-files")
    }

    /// Whole part files gather here, and then all of it becomes the output in one rename.
    pub fn parts(&self) -> Url {
        self.scratch.join("parts")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Map,
    Reduce,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Map { "map" } else { "reduce" }
    }
}

/// One try at one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[display("{}_{task:06}_{number}", &kind.name()[..1])]
pub struct Attempt {
    pub kind: Kind,
    pub task: u32,
    /// As in Hadoop, the second master counts from 1000.
    pub number: u32,
}

impl Attempt {
    /// Of its container, and of its output.
    pub fn name(self) -> Name {
        self.to_string().try_into().expect("letters, digits and underscores")
    }
}

/// A task's argument.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub master: String,
    pub attempt: Attempt,
    pub split: Option<Split>,
    pub maps: u32,
}

/// A task's heartbeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub attempt: Attempt,
    pub node: String,
    pub done: f64,
    /// Grows whenever the task does anything.
    pub activity: u64,
    pub status: Option<String>,
    pub counters: Counters,
    /// How many map outputs it has been told of.
    pub known_outputs: usize,
    /// Those that it has failed to fetch, with the reasons.
    pub unfetchable: Vec<(Attempt, String)>,
    pub outcome: Option<Result<(), String>>,
}

/// The master answers a reducer's report with the next of these. A later one for a map replaces the earlier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MapOutput {
    pub attempt: Attempt,
    pub node: String,
}
