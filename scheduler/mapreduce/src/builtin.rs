//! The jobs inside the `tenantry` program: streaming, and the examples. This is not part of the API.

use anyhow::{Context, Result};

pub use crate::examples::submit as example;
use crate::protocol::{MASTER, TASK};
pub use crate::streaming::submit as streaming;
use crate::task::Define;
use crate::{Settings, examples, master, streaming, task};

/// Does a container's part of the job called `name`.
pub fn container(name: &str, words: &[String]) -> Result<()> {
    let define = |settings: &Settings| match name {
        streaming::NAME => streaming::define(settings),
        _ => examples::define(name, settings),
    };
    run_role(words, &define).context("this command is for containers")?
}

/// None, unless the `words` are those of a master or a task.
pub(crate) fn run_role(words: &[String], define: Define) -> Option<Result<()>> {
    match words {
        [role] if role == MASTER => Some(master::run()),
        [role, assignment] if role == TASK => Some(task::run(assignment, define)),
        _ => None,
    }
}
