//! The agent's small files: JSON, replaced whole, with the version of their format.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenantry_service::write_atomically;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    contents: T,
}

pub fn save<T: Serialize>(file: &Path, format: u32, contents: &T) -> anyhow::Result<()> {
    Ok(write_atomically(file, &serde_json::to_vec(&Envelope { format, contents })?, 0o600)?)
}

pub fn format_of(file: &Path) -> anyhow::Result<u32> {
    Ok(read(file)?.format)
}

pub fn load<T: DeserializeOwned>(file: &Path, format: u32) -> anyhow::Result<T> {
    let Envelope { format: found, contents } = read(file)?;
    let parse = || {
        ensure!(
            found == format,
            "it has format {found} and this Tenantry reads {format}; run the release that wrote it"
        );
        Ok(T::deserialize(contents)?)
    };
    parse().with_context(|| format!("cannot read {}", file.display()))
}

fn read(file: &Path) -> anyhow::Result<Envelope<serde_json::Value>> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
    read().with_context(|| format!("cannot read {}", file.display()))
}
