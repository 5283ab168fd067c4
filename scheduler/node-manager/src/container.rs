//! The lifecycle of one container, on a thread of its own.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountPropagationFlags, mount_change};
use tenantry_yarn::exit_code;
use tenantry_yarn::messages::{Completion, Exit, Launch};
use tenantry_yarn::status::Cost;

use crate::applications::Application;
use crate::localizer::Localizer;
use crate::process::{Control, Failure, Runner};
use crate::runtime_dirs::remove_tree;
use crate::{Node, environment};

const RETRY_DELAY: Duration = Duration::from_millis(20);
/// Between SIGTERM and SIGKILL, for Java's shutdown hooks.
const YARN_STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs it to its end, or until it is stopped. By then nothing is left of it but its log.
pub fn run(node: &Node, app: &Application, launch: &Launch, control: &Control) -> Completion {
    let (folder, mut cost) = (app.folder.join(launch.id.to_string()), Cost::default());
    let outcome = app.workflow.scope(|| run_in(&folder, node, app, launch, control, &mut cost));
    let Err(why) = outcome else { return Completion { exit: Exit::Succeeded, code: 0, cost } };
    let code = why.downcast_ref::<Failure>().map_or(exit_code::UNKNOWN, |failure| failure.code);
    Completion { exit: Exit::Failed(format!("{why:#}")), code, cost }
}

fn run_in(
    folder: &Path,
    node: &Node,
    app: &Application,
    launch: &Launch,
    control: &Control,
    cost: &mut Cost,
) -> anyhow::Result<()> {
    while node.launches.pass_blocking(1).is_err() {
        control.ensure_not_stopped()?;
        std::thread::sleep(RETRY_DELAY);
    }
    let is_yarn = launch.context.is_yarn();
    let variables = environment::variables(node, app, launch, folder)?;
    if is_yarn || app.account.is_reserved() {
        enter_mount_namespace()?;
    }
    app.account.mount_user_database(&app.folder)?;
    let log = node.logs.create(&launch.id, &app.account, is_yarn).context("cannot make its log")?;
    let mut runner = Runner {
        account: &app.account,
        cgroup: node.cgroups.make(launch)?,
        log: &log,
        memory_limit: launch.resources.memory_bytes,
        control,
        stop_timeout: is_yarn.then_some(YARN_STOP_TIMEOUT),
        eviction: &app.eviction,
        peak_memory: 0,
    };
    runner.ensure_not_stopped()?;
    let localized = Localizer { node, app, launch, runner: &mut runner }.make_folder(folder);
    let outcome = localized.and_then(|()| runner.run(folder, &variables, &launch.command));
    *cost =
        Cost { cpu_seconds: runner.cgroup.cpu_seconds(), peak_memory_bytes: runner.peak_memory };
    remove_tree(folder).ok();
    outcome
}

/// For this thread and its children.
fn enter_mount_namespace() -> anyhow::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)
        .context("cannot make a mount namespace; the node manager needs CAP_SYS_ADMIN")?;
    // The host's mounts still come and go in here, and none from here reaches the host.
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}
