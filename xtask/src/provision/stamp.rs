//! Stamp files, by which a thing is fetched only once.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

/// Fetches or makes `what`, unless that has been done from the same `recipe`.
pub fn once(
    home: &Path,
    what: &str,
    recipe: &str,
    fetch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let stamp = home.join(format!("{what}.fetched"));
    // Stages run side by side, and two may want the same thing.
    static FETCHING: Mutex<()> = Mutex::new(());
    let _lock = FETCHING.lock();
    if fs::read_to_string(&stamp).is_ok_and(|earlier| earlier == recipe) {
        return Ok(());
    }
    eprintln!("Putting {what} into {}, to test with", home.display());
    fetch()?;
    Ok(fs::write(stamp, recipe)?)
}
