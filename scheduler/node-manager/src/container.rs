//! The lifecycle of one container, on a thread of its own.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use tenantry_access::Credentials;
use tenantry_yarn::messages::{Exit, Launch};
use tenantry_yarn::status::Cost;
use tenantry_yarn::{ContainerEnv, JobToken};

use crate::Node;
use crate::account::PATH;
use crate::applications::Application;
use crate::process::Runner;
use crate::runtime_dirs::remove_tree;

const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Runs it to its end, or until it `should_stop`. By then nothing is left of it but its log.
pub fn run(
    node: &Node,
    app: &Application,
    launch: &Launch,
    should_stop: &AtomicBool,
) -> (Exit, Cost) {
    let (folder, mut cost) = (app.folder.join(launch.id.to_string()), Cost::default());
    let outcome = app.workflow.scope(|| {
        while node.launches.pass_blocking(1).is_err() {
            ensure!(!should_stop.load(Ordering::Relaxed), "it was stopped");
            std::thread::sleep(RETRY_DELAY);
        }
        app.account.mount_user_database(&app.folder)?;
        let log = node.logs.create(&launch.id, &app.account).context("cannot make its log")?;
        let mut runner = Runner {
            account: &app.account,
            cgroup: node.cgroups.make(launch)?,
            log: &log,
            memory_limit: launch.resources.memory_bytes,
            should_stop,
            eviction: &app.eviction,
            peak_memory: 0,
        };
        runner.ensure_not_stopped()?;
        let outcome = app.localize(&folder, launch, &mut runner).and_then(|()| {
            runner.run(&folder, &variables(node, app, launch, &folder), &launch.command)
        });
        cost = Cost {
            cpu_seconds: runner.cgroup.cpu_seconds(),
            peak_memory_bytes: runner.peak_memory,
        };
        remove_tree(&folder).ok();
        outcome
    });
    (outcome.map_or_else(|why| Exit::Failed(format!("{why:#}")), |()| Exit::Succeeded), cost)
}

/// A later one replaces an earlier.
fn variables<'a>(
    node: &Node,
    app: &Application,
    launch: &'a Launch,
    folder: &Path,
) -> Vec<(&'a str, String)> {
    let (home, own) = (folder.display().to_string(), &launch.context.environment);
    let defaults = [
        ("HOME", home.clone()),
        ("TMPDIR", home),
        ("USER", app.account.name.clone()),
        ("LANG", "C.UTF-8".into()),
    ];
    let path = format!(
        "{}:{}",
        node.work.join("bin").display(),
        own.get("PATH").map_or(PATH, String::as_str)
    );
    let own = own.iter().map(|(name, value)| (name.as_str(), value.clone()));
    defaults
        .into_iter()
        .chain(own)
        .chain([("PATH", path)])
        .chain(
            Credentials::current()
                .map(|_| (tenantry_access::VARIABLE, app.tls().display().to_string())),
        )
        .chain(container_env(node, app, launch).variables())
        .collect()
}

fn container_env(node: &Node, app: &Application, launch: &Launch) -> ContainerEnv {
    ContainerEnv {
        application: launch.id.application,
        attempt: launch.id.attempt,
        workflow: launch.workflow.clone(),
        user: launch.context.user.clone(),
        job_token: JobToken::derive(&node.secret, launch.id.application),
        resource_manager: node.resource_manager.clone(),
        node: node.address.clone(),
        shared: app.shared(),
    }
}
