//! Small state files: JSON that is replaced whole, with its format's version and a checksum.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::integrity::{Damaged, checksum, unknown_format};
use crate::write_atomically;

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    /// The first release wrote none.
    crc32c: Option<u32>,
    contents: Box<RawValue>,
}

impl Envelope {
    fn checksum(&self) -> u32 {
        checksum(&[&self.format.to_le_bytes(), self.contents.get().as_bytes()])
    }
}

/// Writes a file that only its owner can read.
pub fn save<T: Serialize>(file: &Path, format: u32, contents: &T) -> anyhow::Result<()> {
    let contents = serde_json::value::to_raw_value(contents)?;
    let mut envelope = Envelope { format, crc32c: None, contents };
    envelope.crc32c = Some(envelope.checksum());
    Ok(write_atomically(file, &serde_json::to_vec(&envelope)?, 0o600)?)
}

/// The version of a file's format.
pub fn format_of(file: &Path) -> anyhow::Result<u32> {
    Ok(read(file)?.format)
}

/// Reads a file that has this `format`.
pub fn load<T: DeserializeOwned>(file: &Path, format: u32) -> anyhow::Result<T> {
    let Envelope { format: found, contents, .. } = read(file)?;
    ensure!(found == format, unknown_format(file.display(), found, format));
    Ok(serde_json::from_str(contents.get()).map_err(|why| Damaged::new(file, why))?)
}

fn read(file: &Path) -> anyhow::Result<Envelope> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let envelope: Envelope =
        serde_json::from_slice(&bytes).map_err(|why| Damaged::new(file, why))?;
    let is_intact = envelope.crc32c.is_none_or(|sum| sum == envelope.checksum());
    ensure!(is_intact, Damaged::new(file, "it fails its checksum"));
    Ok(envelope)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn no_bit_flip_and_no_truncation_gives_other_contents() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("names.json");
        let names: BTreeMap<_, _> = (0..9).map(|at| (format!("/cgroup/{at}"), at)).collect();
        save(&file, 1, &names).unwrap();
        let bytes = fs::read(&file).unwrap();
        for damaged in crate::damage::variants(&bytes, 1000) {
            fs::write(&file, damaged).unwrap();
            match load::<BTreeMap<String, u8>>(&file, 1) {
                Ok(found) => assert_eq!(found, names),
                Err(why) => assert!(why.to_string().contains("names.json"), "{why}"),
            }
        }
    }
}
