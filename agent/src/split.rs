//! Changing and listing the settings that split servers into tenants.

use std::time::Instant;

use tenantry_api::v1::{SplitReply, SplitRequest, SplitRow};
use tenantry_model::Workflow;

use crate::naming::splits::Splits;
use crate::observe::Observer;

/// Saves a change, which waits for a disk, and returns all the settings. None if it only lists them.
pub fn prepare(splits: &mut Splits, request: SplitRequest) -> anyhow::Result<Option<Splits>> {
    let Some(server) = request.workflow.as_deref().map(Workflow::chosen).transpose()? else {
        return Ok(None);
    };
    splits.set(&server, request.by.as_deref().map(str::parse).transpose()?)?;
    Ok(Some(splits.clone()))
}

pub fn split(observer: &mut Observer, changed: Option<Splits>) -> SplitReply {
    if let Some(splits) = changed {
        // What was used so far belongs to the old names.
        observer.collect(Instant::now());
        observer.tree.rename(|namer| namer.splits = splits);
    }
    let settings = observer.tree.namer().split_settings().into_iter();
    let rows = settings.map(|(workflow, (by, source))| SplitRow {
        workflow: workflow.to_string(),
        by: by.to_string(),
        source: source.to_string(),
    });
    SplitReply { splits: rows.collect() }
}
