//! The life of one container, on a thread of its own.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use tenantry_access::Credentials;
use tenantry_yarn::messages::{End, Launch};
use tenantry_yarn::status::Cost;
use tenantry_yarn::{Pass, Surroundings};

use crate::Node;
use crate::account::PATH;
use crate::guests::Guest;
use crate::process::Runner;
use crate::site::remove_tree;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// Runs it to its end, or until it `is_unwanted`. By then nothing is left of it but its log.
pub fn run(node: &Node, guest: &Guest, launch: &Launch, is_unwanted: &AtomicBool) -> (End, Cost) {
    let (folder, mut cost) = (guest.folder.join(launch.id.to_string()), Cost::default());
    let outcome = guest.workflow.scope(|| {
        while node.launches.pass_blocking(1).is_err() {
            ensure!(!is_unwanted.load(Ordering::Relaxed), "it was stopped");
            std::thread::sleep(ASK_AGAIN_AFTER);
        }
        guest.account.mount_user_database(&guest.folder)?;
        let log = node.logs.create(&launch.id, &guest.account).context("cannot make its log")?;
        let mut runner = Runner {
            account: &guest.account,
            cgroup: node.cgroups.make(launch)?,
            log: &log,
            memory_limit: launch.resources.memory_bytes,
            is_unwanted,
            eviction: &guest.eviction,
            peak_memory: 0,
        };
        runner.go_on()?;
        let outcome = guest.furnish(&folder, launch, &mut runner).and_then(|()| {
            runner.run(&folder, &variables(node, guest, launch, &folder), &launch.command)
        });
        cost = Cost {
            cpu_seconds: runner.cgroup.cpu_seconds(),
            peak_memory_bytes: runner.peak_memory,
        };
        remove_tree(&folder).ok();
        outcome
    });
    (outcome.map_or_else(|why| End::Failed(format!("{why:#}")), |()| End::Succeeded), cost)
}

/// A later one replaces an earlier.
fn variables<'a>(
    node: &Node,
    guest: &Guest,
    launch: &'a Launch,
    folder: &Path,
) -> Vec<(&'a str, String)> {
    let (home, own) = (folder.display().to_string(), &launch.setting.environment);
    let defaults = [
        ("HOME", home.clone()),
        ("TMPDIR", home),
        ("USER", guest.account.name.clone()),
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
                .map(|_| (tenantry_access::VARIABLE, guest.tls().display().to_string())),
        )
        .chain(surroundings(node, guest, launch).variables())
        .collect()
}

fn surroundings(node: &Node, guest: &Guest, launch: &Launch) -> Surroundings {
    Surroundings {
        application: launch.id.application,
        attempt: launch.id.attempt,
        workflow: launch.workflow.clone(),
        user: launch.setting.user.clone(),
        pass: Pass::derive(&node.secret, launch.id.application),
        resource_manager: node.resource_manager.clone(),
        node: node.address.clone(),
        shared: guest.shared(),
    }
}
