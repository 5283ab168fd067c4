//! What submitters, masters and nodes tell the resource manager, and its answers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::status::{Cost, Progress};
use crate::store::Url;
use crate::{ApplicationId, ContainerId, Name, Resources};

/// The most containers that a master may have or want at one time.
pub const MAX_ASKS: usize = 4096;
/// The largest request that the resource manager reads.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The longest name, type or user of an application.
pub const MAX_TEXT_BYTES: usize = 255;
/// The queue of an application that names none.
pub const DEFAULT_QUEUE: &str = "default";
/// The usual [`Submission::max_attempts`].
pub const DEFAULT_ATTEMPTS: u32 = 2;

/// Begins the reason of a container that has been killed for its memory.
pub const MEMORY_LIMIT_EXCEEDED: &str = "it was killed for using more than";

/// A new application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// One that the resource manager has given out.
    pub id: ApplicationId,
    /// For people.
    pub name: String,
    /// Its type, such as `MAPREDUCE`.
    pub kind: String,
    /// The workflow above its own.
    pub tenant: String,
    /// Where it competes for resources.
    pub queue: String,
    /// It fails when so many of its masters have.
    pub max_attempts: u32,
    /// The master's program and arguments.
    pub command: Vec<String>,
    /// What the master needs.
    pub resources: Resources,
    /// The master's.
    #[serde(rename = "setting")]
    pub context: LaunchContext,
    /// A directory in the store that is deleted when the application ends, however it does.
    pub scratch: Option<Url>,
    /// To search for it by, in lower case.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tags: BTreeSet<String>,
}

/// A container's surroundings. A master in YARN's protocols gives each container its own, and the
/// containers of any other have their master's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchContext {
    /// Who it is to the store.
    pub user: String,
    /// Variables.
    pub environment: BTreeMap<String, String>,
    /// What is put into each container's folder, by its path there.
    pub files: BTreeMap<String, File>,
    /// Hadoop's tokens and keys, in Base64. Each container that came by YARN's RPC has these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_file: Option<String>,
}

impl LaunchContext {
    /// Whether it came by YARN's RPC, and so expects what YARN gives a container.
    pub fn is_yarn(&self) -> bool {
        self.token_file.is_some()
    }

    /// Whether its names are safe in a path and in a shell.
    pub fn check(&self) -> anyhow::Result<()> {
        for name in self.files.keys() {
            let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
            ensure!(
                name.len() <= 255 && name.split('/').all(is_plain),
                "{name:?} cannot be the name of a file"
            );
            // Root makes the links, and must not follow one to make the next.
            let mut folders = name.match_indices('/').map(|(end, _)| &name[..end]);
            ensure!(
                folders.all(|folder| !self.files.contains_key(folder)),
                "{name:?} cannot be the name of a file, since it is inside another"
            );
        }
        for (name, value) in &self.environment {
            let is_word = name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(
                is_word,
                "{name:?} cannot name a variable; use letters, digits and underscores"
            );
            ensure!(!value.contains('\0'), "{name} cannot hold a zero byte");
        }
        Ok(())
    }
}

/// A file in the store that containers need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Where it is.
    pub url: Url,
    /// Whether it is unpacked into a folder.
    pub is_archive: bool,
    /// If this is given, it must not have been modified at any other time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified_ms: Option<u64>,
    /// For a jar that stays whole in that folder: a regular expression for the entries to unpack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
}

impl File {
    /// As it is when a node fetches it.
    pub fn at(url: Url, is_archive: bool) -> Self {
        Self { url, is_archive, modified_ms: None, pattern: None }
    }
}

/// A master's request for a container. It holds until the master leaves it out, which also stops the
/// container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    /// Never used again by this master.
    pub name: Name,
    /// The program and its arguments. With none, the master starts the container at its node.
    pub command: Vec<String>,
    /// What it needs.
    pub resources: Resources,
    /// The hosts that have its data.
    pub hosts: Vec<String>,
    /// Nodes on which it should run only if no other has room for a while.
    pub avoid: Vec<String>,
    /// Whether the master has seen it placed. Then it is not started again, even by a resource
    /// manager that has no record of it.
    pub is_placed: bool,
}

impl Ask {
    /// For a container on any node.
    pub fn anywhere(name: Name, command: Vec<String>, resources: Resources) -> Self {
        Self { name, command, resources, hosts: Vec::new(), avoid: Vec::new(), is_placed: false }
    }
}

/// An application master's heartbeat.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AllocateRequest {
    /// Which of the application's masters it is.
    pub attempt: u32,
    /// The most urgent first.
    pub asks: Vec<Ask>,
    /// For whoever watches.
    pub progress: Progress,
    /// Ends the application.
    pub final_status: Option<FinalStatus>,
}

/// How an application has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinalStatus {
    /// It has done its work.
    Succeeded,
    /// It could not, for this reason.
    Failed(String),
    /// Somebody has stopped it.
    Killed,
}

/// What has become of an ask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// The ask's.
    pub name: Name,
    /// The node's address. It is empty if the container was lost before that was known.
    pub node: String,
    /// None while it runs.
    pub end: Option<Exit>,
}

/// How a container has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    /// With exit code 0.
    Succeeded,
    /// By its own fault.
    Failed(String),
    /// By no fault of its own: it was preempted, or its node was lost.
    Interrupted(String),
}

/// A node's full report of its state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Its address, as `HOST:PORT`.
    pub node: String,
    /// Differs from one start of the node manager to the next.
    pub incarnation: u64,
    /// Counts its heartbeats, so that no two have the same MAC.
    pub sequence: u64,
    /// What it offers, or none if it is shutting down.
    pub capacity: Option<Resources>,
    /// Those that it runs, and those whose end has not been acknowledged.
    pub containers: Vec<ContainerStatus>,
    /// Those that it keeps files for.
    pub applications: Vec<ApplicationId>,
}

/// A container as its node sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerStatus {
    /// Which.
    pub id: ContainerId,
    /// What it holds.
    pub resources: Resources,
    /// None while it runs.
    pub end: Option<Completion>,
}

/// A container's end, as its node reports it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    /// Whose fault it was, and why.
    pub exit: Exit,
    /// The process's own, 128 more than a signal's number, or an [`exit_code`](crate::exit_code).
    pub code: i32,
    /// What it has used.
    pub cost: Cost,
}

/// The node's desired state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeartbeatResponse {
    /// The containers that should go on, or whose end should be told again. Any other is stopped or forgotten.
    pub keep: Vec<ContainerId>,
    /// Those to begin.
    pub start: Vec<Launch>,
    /// Applications whose files can go.
    pub finished_applications: Vec<ApplicationId>,
    /// Whether the desired state may change soon.
    pub is_busy: bool,
    /// The leader's term. A node ignores a response from an older term than it has seen.
    pub epoch: u64,
}

/// An operator's request that a host's nodes are to get no new containers, or are to again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// As in their addresses.
    pub host: String,
    /// False undoes it.
    pub is_draining: bool,
}

/// All that it takes to start a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Which.
    pub id: ContainerId,
    /// The application's.
    pub workflow: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// What it holds.
    pub resources: Resources,
    /// Its user, variables and files.
    pub context: LaunchContext,
    /// When the application was submitted, since 1970.
    pub submitted_ms: u64,
}

/// The host in an address like `HOST:PORT`.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}
