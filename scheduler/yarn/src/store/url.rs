//! The whole name of a file in a store.

use std::str::FromStr;

use anyhow::{Context, ensure};
use derive_more::Display;
use serde::{Deserialize, Serialize};

const MAX_MASTERS: usize = 9;

/// `hdfs://HOST:PORT/PATH`, or with standbys `hdfs://HOST:PORT,HOST:PORT/PATH`. As in Hadoop, nothing in the path is escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(try_from = "String", into = "String")]
#[display("hdfs://{name_node}{path}")]
pub struct Url {
    name_node: String,
    path: String,
}

/// The `HOST:PORT` in a daemon's address, whose `scheme` may be left out. A master and its standbys
/// are a list of those, with commas.
pub fn authority(text: &str, scheme: &str) -> anyhow::Result<String> {
    let mut addresses = Vec::new();
    for url in text.split(',').map(str::trim) {
        let (given, address) = url.split_once("://").unwrap_or((scheme, url));
        let address = address.trim_end_matches('/');
        let has_port =
            address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let fits = given == scheme || (scheme, given) == ("http", "https");
        ensure!(fits && has_port && !address.contains('/'), "write {scheme}://HOST:PORT");
        addresses.push(address);
    }
    ensure!(addresses.len() <= MAX_MASTERS, "a list has {MAX_MASTERS} addresses at most");
    Ok(addresses.join(","))
}

impl Url {
    /// For a name node at `HOST:PORT`. The path loses its `.`, `..` and spare slashes.
    pub fn new(name_node: String, path: &str) -> Self {
        let mut names = Vec::new();
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                _ => names.push(name),
            }
        }
        Self { name_node, path: format!("/{}", names.join("/")) }
    }

    /// As `HOST:PORT`.
    pub fn name_node(&self) -> &str {
        &self.name_node
    }

    /// From the root.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// A path that starts here.
    pub fn join(&self, relative: &str) -> Self {
        Self::new(self.name_node.clone(), &format!("{}/{relative}", self.path))
    }
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parse = || {
            let rest = text.strip_prefix("hdfs://")?;
            let (name_node, path) = rest.split_once('/').unwrap_or((rest, ""));
            Some(Self::new(authority(name_node, "hdfs").ok()?, path))
        };
        parse().with_context(|| format!("{text} is not in a store; write hdfs://HOST:PORT/PATH"))
    }
}

impl TryFrom<String> for Url {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<Url> for String {
    fn from(url: Url) -> Self {
        url.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_normalized_and_stays_below_the_root() {
        let url: Url = "hdfs://nn:8020//a/./b/../c d/".parse().unwrap();
        assert_eq!((url.path(), url.name()), ("/a/c d", "c d"));
        assert_eq!(url.join("../../..").to_string(), "hdfs://nn:8020/");
    }

    #[test]
    fn other_schemes_and_a_missing_port_are_refused() {
        for text in ["s3://bucket/key", "file:///tmp", "hdfs://nn/a"] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
