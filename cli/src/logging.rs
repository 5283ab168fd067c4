//! A daemon's log, on standard error. `RUST_LOG` filters it, and `TENANTRY_LOG_FORMAT` gives its form.

use std::{env, io};

use anyhow::bail;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::Failure;

/// Logs from `level` up, but for what `RUST_LOG` says.
pub fn start(level: Level) -> anyhow::Result<()> {
    let mut filter = Targets::new();
    if let Some(directives) = variable("RUST_LOG") {
        let example = "write it like debug, or info,tenantry_agent=debug";
        filter = directives
            .parse()
            .map_err(|why| Failure::BadUsage(format!("RUST_LOG: {why}; {example}")))?;
    }
    let default = filter.default_level().unwrap_or(level.into());
    // Without the last setting, a closed terminal would make the log panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match variable("TENANTRY_LOG_FORMAT").map(|it| it.to_lowercase()).as_deref() {
        None | Some("text") => lines.with_target(false).boxed(),
        Some("json") => lines.json().flatten_event(true).boxed(),
        Some(other) => {
            bail!(Failure::BadUsage(format!("TENANTRY_LOG_FORMAT is text or json, not {other:?}")))
        }
    };
    tracing_subscriber::registry().with(filter.with_default(default)).with(lines).init();
    Ok(())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
