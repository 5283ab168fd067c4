//! YARN's launch context, as the command and the context that our containers have.

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::wire::local_resource::Kind;
use super::{token_file_with, wire};
use crate::launch_script;
use crate::messages::{File, LaunchContext};
use crate::store::Url;

/// Hadoop's, which a name service's URL gets too.
const DEFAULT_NAME_NODE_PORT: i32 = 8020;
/// YARN leaves any other file as it is, even if it is called an archive.
const ARCHIVES: [&str; 5] = [".jar", ".zip", ".tar", ".tar.gz", ".tgz"];

/// For a container of this `user`.
pub fn launch_of(
    context: wire::LaunchContext,
    user: String,
) -> anyhow::Result<(Vec<String>, LaunchContext)> {
    ensure!(!context.command.is_empty(), "a container needs a command");
    let token_file = token_file_with(&context.token_file, None).context("the token file is bad")?;
    let files = context.files.into_iter().map(|it| Ok((it.name, file(it.resource)?)));
    let mut ours = LaunchContext {
        user,
        environment: context.environment.into_iter().map(|it| (it.name, it.value)).collect(),
        files: files.collect::<anyhow::Result<_>>()?,
        token_file: Some(BASE64_STANDARD.encode(token_file)),
    };
    ours.check()?;
    Ok((launch_script::for_rpc(&context.command.join(" "), &mut ours.environment)?, ours))
}

fn file(resource: wire::LocalResource) -> anyhow::Result<File> {
    let wire::local_resource::Url { scheme, host, port, path } = &resource.url;
    ensure!(
        scheme == "hdfs" && !host.is_empty(),
        "{scheme}://{host}{path} cannot be fetched; a local resource must be at hdfs://HOST/PATH"
    );
    let port = port.filter(|port| *port > 0).unwrap_or(DEFAULT_NAME_NODE_PORT);
    let url: Url = format!("hdfs://{host}:{port}{path}").parse()?;
    let name = url.name().to_lowercase();
    let has_pattern = resource.kind() == Kind::Pattern && name.ends_with(".jar");
    Ok(File {
        url,
        is_archive: resource.kind() != Kind::File && ARCHIVES.iter().any(|it| name.ends_with(it)),
        modified_ms: resource.modified.try_into().ok(),
        pattern: has_pattern.then_some(resource.pattern),
    })
}
