//! The files that a container's local resources stand for. In YARN a resource may be a directory.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use tenantry_yarn::messages::{File, Launch, LaunchContext, host_of};
use tenantry_yarn::store::{Store, Url};

use crate::Node;

pub const MAX_FILES_PER_APPLICATION: usize = 65_536;

/// As the container's user, and at its cost.
pub fn store_of(launch: &Launch) -> Store {
    Store { user: launch.context.user.clone(), workflow: Some(launch.workflow.clone()) }
}

/// With a name service's name nodes in place of its name.
pub fn resolve(node: &Node, url: &Url) -> Url {
    let name_nodes = node.nameservices.get(host_of(url.name_node()));
    name_nodes.map_or_else(|| url.clone(), |name_nodes| Url::new(name_nodes.clone(), url.path()))
}

/// By their paths in the container's folder. What is in a directory whose name ends in `*` goes into
/// that folder itself. `is_fetched` spares a lookup for what is known to be a file.
pub fn files_of(
    node: &Node,
    launch: &Launch,
    is_fetched: impl Fn(&str, &File) -> bool,
) -> anyhow::Result<BTreeMap<String, File>> {
    let (store, mut files) = (store_of(launch), BTreeMap::new());
    for (name, file) in &launch.context.files {
        let url = resolve(node, &file.url);
        let may_be_directory = launch.context.is_yarn() && !is_fetched(name, file);
        let entry = may_be_directory.then(|| store.entry(&url)).transpose();
        let entry = entry.with_context(|| format!("cannot fetch {name}"))?.flatten();
        if !entry.is_some_and(|entry| entry.is_directory()) {
            files.insert(name.clone(), file.clone());
            continue;
        }
        let prefix = if base_name(name) == "*" { String::new() } else { format!("{name}/") };
        let entries = store.walk(&url, |_| true).with_context(|| format!("cannot list {name}"))?;
        for entry in entries.into_iter().filter(|entry| !entry.is_directory()) {
            let below = entry.url.path()[url.path().len()..].trim_start_matches('/');
            let modified_ms = Some(entry.status.modified);
            let file = File { modified_ms, ..File::at(file.url.join(below), false) };
            files.entry(prefix.clone() + below).or_insert(file);
        }
        ensure!(files.len() <= MAX_FILES_PER_APPLICATION, "{name} has too many files");
    }
    let context = LaunchContext { files, ..LaunchContext::default() };
    context.check().map(|()| context.files)
}

pub fn base_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}
