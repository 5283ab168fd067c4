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

pub fn load<T: DeserializeOwned>(file: &Path, format: u32) -> anyhow::Result<T> {
    let load = || {
        let envelope: Envelope<serde_json::Value> = serde_json::from_slice(&fs::read(file)?)?;
        ensure!(
            envelope.format == format,
            "it has format {} and this Tenantry reads {format}; run the release that wrote it",
            envelope.format
        );
        Ok(T::deserialize(envelope.contents)?)
    };
    load().with_context(|| format!("cannot read {}", file.display()))
}
