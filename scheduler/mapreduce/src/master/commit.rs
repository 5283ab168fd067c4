//! Making the output appear, whole and in one step.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tenantry_hdfs::client::Layout;
use tenantry_yarn::store::{Store, Url};

use crate::config::JobConfig;
use crate::protocol::Description;

const SUCCESS: &str = "_SUCCESS";
/// All the work is done, so it is worth waiting for a name node to come back.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The submitter made the directory of parts, and only the commit takes it away.
pub fn is_done(description: &Description, store: &Store) -> Result<bool> {
    Ok(store.entry(&description.parts())?.is_none()
        && store.entry(&description.output.join(SUCCESS))?.is_some())
}

fn is_part(description: &Description, url: &Url) -> bool {
    url.name().starts_with("part-") && *url == description.parts().join(url.name())
}

/// Removes what an earlier master has added before it died, since every task runs again.
pub fn remove_side_files(description: &Description, store: &Store) -> Result<()> {
    let entries = store.list(&description.parts())?;
    let mut added = entries.iter().filter(|entry| !is_part(description, &entry.url));
    added.try_for_each(|entry| store.delete(&entry.url))
}

/// Adds what the successful attempts, by name, have written beside their parts.
fn add_side_files(
    description: &Description,
    store: &Store,
    successes: &BTreeSet<String>,
    umask: u32,
) -> Result<()> {
    if store.entry(&description.side_files())?.is_none() {
        return Ok(());
    }
    let attempts = store.list(&description.side_files())?;
    for attempt in attempts.iter().filter(|it| successes.contains(it.url.name())) {
        for entry in store.walk(&attempt.url, |_| true)? {
            let to = description.parts().join(&entry.url.path()[attempt.url.path().len()..]);
            match entry.is_directory() {
                true => store.make_directory(&to, umask)?,
                false => store.rename(&entry.url, &to, !is_part(description, &to))?,
            }
        }
    }
    Ok(())
}

pub fn commit(
    description: &Description,
    store: &Store,
    successes: &BTreeSet<String>,
    JobConfig { layout, umask, .. }: JobConfig,
) -> Result<()> {
    let (began, parts) = (Instant::now(), description.parts());
    let attempt = || {
        if is_done(description, store)? {
            return Ok(());
        }
        add_side_files(description, store, successes, umask)?;
        let marker = description.scratch.join(SUCCESS);
        store.create(&marker, Layout { overwrite: true, ..layout })?.close()?;
        store.rename(&marker, &parts.join(SUCCESS), true)?;
        store.rename(&parts, &description.output, false)
    };
    loop {
        let Err(why) = attempt() else { return Ok(()) };
        let is_taken =
            [&parts, &description.output].iter().all(|url| matches!(store.entry(url), Ok(Some(_))));
        ensure!(
            !is_taken,
            "something has made {} while the job ran; a task's own files go into $mapreduce_task_output_dir",
            description.output
        );
        if began.elapsed() > COMMIT_TIMEOUT {
            return Err(why);
        }
        std::thread::sleep(RETRY_DELAY);
    }
}
