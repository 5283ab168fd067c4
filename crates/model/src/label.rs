//! Names of hosts, devices, daemons and their resources.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;

use crate::{Resource, Workflow};

const MAX_BYTES: usize = 253;
const SERVER_PREFIX: &str = "server:";
const DAEMON_PREFIX: &str = "daemon:";
const MEMORY: &str = "memory";
const CACHE: &str = "cache";

/// The name of something that is not a workflow, such as `a1.example.org` or `nvme0n1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(Arc<str>);

/// Why some text is not a label.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("such a name is 1 to {MAX_BYTES} ASCII letters, digits and -_.:!")]
pub struct LabelError;

impl Label {
    /// The resource that is a block device has this before the device's name.
    pub const DISK_PREFIX: &str = "disk:";

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The resource that is the threads of an unmodified server.
    pub fn of_server(server: &Workflow) -> Self {
        let name = server.as_str().replace('/', ".").replace(|c| !is_allowed(c), "_");
        Self([SERVER_PREFIX, &name].concat().into())
    }

    /// The resource that a metered daemon calls `name`. A lock called `cpu` must not be taken for
    /// the CPUs, so a name that a host's or a server's resource can have gets a prefix.
    pub fn in_daemon(name: Self) -> Self {
        if name.host_resource().is_none() && !name.is_server() {
            return name;
        }
        let mut prefixed = [DAEMON_PREFIX, name.as_str()].concat();
        prefixed.truncate(MAX_BYTES);
        Self(prefixed.into())
    }

    /// The resource that a workflow waits for while it is stalled in reclaim.
    pub fn memory() -> Self {
        Self(MEMORY.into())
    }

    /// The resource that it waits for while it reads again what was evicted.
    pub fn cache() -> Self {
        Self(CACHE.into())
    }

    /// Whether it is one of those two.
    pub fn is_of_memory(&self) -> bool {
        self.host_resource() == Some(Resource::Memory)
    }

    /// The kind of the resource with this name, unless it is inside a daemon or a server.
    pub fn host_resource(&self) -> Option<Resource> {
        match self.as_str() {
            MEMORY | CACHE => Some(Resource::Memory),
            name if name.starts_with(Self::DISK_PREFIX) => Some(Resource::Disk),
            name => [Resource::Cpu, Resource::Network].into_iter().find(|it| it.name() == name),
        }
    }

    /// Stands for all hosts in a sum over them. No host can have this name.
    pub fn all_hosts() -> Self {
        Self("*".into())
    }

    /// Whether it is the resource of a server.
    pub fn is_server(&self) -> bool {
        self.0.starts_with(SERVER_PREFIX)
    }
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.:!".contains(character)
}

impl FromStr for Label {
    type Err = LabelError;

    fn from_str(name: &str) -> Result<Self, LabelError> {
        let fits = (1..=MAX_BYTES).contains(&name.len()) && name.chars().all(is_allowed);
        fits.then(|| Self(name.into())).ok_or(LabelError)
    }
}

impl TryFrom<String> for Label {
    type Error = LabelError;

    fn try_from(name: String) -> Result<Self, LabelError> {
        name.parse()
    }
}

impl Borrow<str> for Label {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}
