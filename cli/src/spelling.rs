//! Warnings about names that match no workflow.

use tenantry_api::v1::{CheckNamesRequest, UnknownName};
use tenantry_model::Workflow;

use crate::cluster::{Controller, answer};

const MAX_WARNINGS: usize = 20;

/// One line for each of `names` that the controller does not know.
pub async fn warnings<'a>(
    controller: &mut Controller,
    names: impl IntoIterator<Item = &'a Workflow>,
) -> anyhow::Result<Vec<String>> {
    let workflows: Vec<_> = names.into_iter().map(ToString::to_string).collect();
    if workflows.is_empty() {
        return Ok(Vec::new());
    }
    let unknown = answer(controller.check_names(CheckNamesRequest { workflows })).await?.unknown;
    let warning = |UnknownName { workflow, nearest }: &UnknownName| {
        let hint = nearest.as_ref().map(|name| format!("; did you mean {name}?"));
        format!("no workflow called {workflow} has been seen{}", hint.unwrap_or_default())
    };
    let mut lines: Vec<_> = unknown.iter().take(MAX_WARNINGS).map(warning).collect();
    let more = unknown.len() - lines.len();
    lines.extend((more > 0).then(|| format!("{more} more names match no workflow")));
    Ok(lines)
}

/// A command that has done its work does not fail for want of this check.
pub async fn warn<'a>(controller: &mut Controller, names: impl IntoIterator<Item = &'a Workflow>) {
    for warning in warnings(controller, names).await.unwrap_or_default() {
        say!("warning: {warning}");
    }
}
