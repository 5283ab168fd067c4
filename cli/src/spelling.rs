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

/// For an answer about the past, which may have workflows that the controller has not seen since it
/// started. Only an empty one casts doubt on the name.
pub async fn warn_if<'a>(
    is_empty: bool,
    controller: &mut Controller,
    names: impl IntoIterator<Item = &'a Workflow>,
) {
    if is_empty {
        warn(controller, names).await;
    }
}

/// A command that has done its work does not fail for want of this check.
pub async fn warn<'a>(controller: &mut Controller, names: impl IntoIterator<Item = &'a Workflow>) {
    for warning in warnings(controller, names).await.unwrap_or_default() {
        say!("warning: {warning}");
    }
}
