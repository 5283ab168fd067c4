//! `tenantry limit apply`

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use tenantry_api::v1::{ApplyLimitsReply, ApplyLimitsRequest, LimitChange};
use tenantry_service::config;

use super::{describe, show_rate};
use crate::cluster::{Cluster, answer};
use crate::{output, spelling};

#[derive(Args)]
pub struct Apply {
    /// A TOML file, as `limit list --format toml` prints one
    file: PathBuf,
    /// Print the difference, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also clear the limits that are not in the file, except those set by `run`, the policy, an annotation or a label
    #[arg(long)]
    prune: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Apply {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let Self { file, dry_run, prune, json } = self;
        let text = config::read(&file)?;
        let limits = tenantry_controller::parse_limits(&text)
            .map_err(|why| anyhow!("{}, {why}", file.display()))?;
        let mut controller = cluster.controller().await?;
        let reply =
            answer(controller.apply_limits(ApplyLimitsRequest { text, dry_run, prune })).await?;
        spelling::warn(&mut controller, limits.iter().map(|limit| &limit.workflow)).await;
        if json {
            return output::print_json(&reply);
        }
        reply.changes.iter().try_for_each(|change| output::print(line(change)))?;
        let set = reply.changes.iter().filter_map(|change| change.after.as_ref());
        for limit in set.filter(|limit| !dry_run && !limit.enforced) {
            let why = limit.caveat.as_deref().unwrap_or_default();
            say!("warning: {} is not enforced: {why}", describe(limit));
        }
        output::say(summary(&reply, dry_run));
        Ok(())
    }
}

fn line(LimitChange { before, after }: &LimitChange) -> String {
    match (before, after) {
        (Some(old), Some(new)) if old.rate != new.rate => {
            format!("~ {}, was {}", describe(new), show_rate(old, old.rate))
        }
        (Some(_), Some(new)) => format!("~ {}, with another reason or expiry", describe(new)),
        (None, Some(new)) => format!("+ {}", describe(new)),
        (old, None) => format!("- {}", old.as_ref().map(describe).unwrap_or_default()),
    }
}

fn summary(
    ApplyLimitsReply { changes, unchanged, unlisted }: &ApplyLimitsReply,
    dry_run: bool,
) -> String {
    let verb = if dry_run { "would change" } else { "changed" };
    let kept = match unlisted {
        0 => String::new(),
        _ => format!("; not in the file, and kept without --prune: {unlisted}"),
    };
    format!("limits {verb}: {}; unchanged: {unchanged}{kept}", changes.len())
}
