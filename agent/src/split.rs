//! Changing and listing the settings that split servers into tenants.

use std::time::Instant;

use tenantry_api::v1::{SplitReply, SplitRequest, SplitRow};
use tenantry_model::Workflow;

use crate::observe::Observer;

pub fn split(observer: &mut Observer, request: SplitRequest) -> anyhow::Result<SplitReply> {
    if let Some(server) = request.workflow.as_deref().map(Workflow::chosen).transpose()? {
        let by = request.by.as_deref().map(str::parse).transpose()?;
        // What was used so far belongs to the old names.
        observer.collect(Instant::now());
        observer.tree.rename(|namer| namer.splits.set(&server, by))?;
    }
    let settings = observer.tree.namer().split_settings().into_iter();
    let rows = settings.map(|(workflow, (by, source))| SplitRow {
        workflow: workflow.to_string(),
        by: by.to_string(),
        source: source.to_string(),
    });
    Ok(SplitReply { splits: rows.collect() })
}
