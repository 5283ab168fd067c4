//! Making the output appear, whole and in one step.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tenantry_yarn::store::Store;

use crate::protocol::Description;

const SUCCESS: &str = "_SUCCESS";
/// All the work is done, so it is worth waiting for a name node to come back.
const TRY_FOR: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(1);

/// The submitter made the directory of parts, and only the commit takes it away.
pub fn is_done(description: &Description, store: &Store) -> Result<bool> {
    Ok(store.entry(&description.parts())?.is_none()
        && store.entry(&description.output.join(SUCCESS))?.is_some())
}

pub fn commit(description: &Description, store: &Store) -> Result<()> {
    let (began, parts) = (Instant::now(), description.parts());
    let attempt = || {
        if is_done(description, store)? {
            return Ok(());
        }
        let marker = description.scratch.join(SUCCESS);
        store.write(&marker, std::io::empty())?;
        store.rename(&marker, &parts.join(SUCCESS), true)?;
        store.rename(&parts, &description.output, false)
    };
    loop {
        let Err(why) = attempt() else { return Ok(()) };
        let is_taken =
            [&parts, &description.output].iter().all(|url| matches!(store.entry(url), Ok(Some(_))));
        ensure!(
            !is_taken,
            "something has made {} while the job ran; tasks cannot write there themselves",
            description.output
        );
        if began.elapsed() > TRY_FOR {
            return Err(why);
        }
        std::thread::sleep(PAUSE);
    }
}
