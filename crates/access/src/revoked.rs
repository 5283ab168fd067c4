//! The list of revoked names. A line is a name and a time, and revokes what was issued to it until then.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, bail};

use crate::Identity;

pub const FILE: &str = "revoked";

/// By name, in seconds since 1970.
#[derive(Default)]
pub struct Revoked(HashMap<String, u64>);

impl Revoked {
    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        let file = folder.join(FILE);
        let list = match fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            text => text.map_err(Into::into).and_then(|text| Self::parse(&text)),
        };
        list.with_context(|| format!("cannot read {}", file.display()))
    }

    /// A name with no time is revoked for good.
    fn parse(text: &str) -> anyhow::Result<Self> {
        let mut list = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let words = line.split('#').next().unwrap_or_default().split_whitespace();
            let (name, until) = match words.collect::<Vec<_>>()[..] {
                [] => continue,
                [name] => (name, u64::MAX),
                [name, time] if let Ok(time) = humantime::parse_rfc3339_weak(time) => {
                    (name, time.duration_since(UNIX_EPOCH)?.as_secs())
                }
                _ => bail!("line {number}: write a name, and a time like 2030-01-31T12:00:00Z"),
            };
            let known = list.0.entry(name.into()).or_default();
            *known = until.max(*known);
        }
        Ok(list)
    }

    pub fn until(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    /// A node's revocation also covers the jobs whose certificates it has signed.
    pub fn covers(&self, identity: &Identity) -> bool {
        let issuer = identity.issuer.iter().map(|(name, issued)| (name, *issued));
        issuer
            .chain([(&identity.name, identity.issued)])
            .any(|(name, issued)| self.until(name) >= Some(issued))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_people_type_it_reads_like_a_clean_one() {
        let typed = "\u{feff}# gone\r\n\r\n  a1\t1970-01-01T00:01:00Z # lost\r\nweb\r\na1 1970-01-01T00:00:05Z";
        let list = Revoked::parse(typed).unwrap();
        assert_eq!(["a1", "web", "etl"].map(|it| list.until(it)), [Some(60), Some(u64::MAX), None]);
        let why = Revoked::parse("a1\nweb yesterday").err().unwrap();
        assert!(why.to_string().starts_with("line 2"), "{why}");
    }
}
