//! The secret that allows changes over TCP.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use subtle::ConstantTimeEq;

use crate::write_atomically;

const MIN_LENGTH: usize = 16;

/// A bearer token. It has no `Debug`, so that it cannot slip into a log.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Reads a token from its file.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = fs::read_to_string(path)
            .with_context(|| format!("cannot read the token in {}", path.display()))?;
        let token = text.trim();
        ensure!(
            token.len() >= MIN_LENGTH && token.chars().all(|c| c.is_ascii_graphic()),
            "the token in {} must be one word of at least {MIN_LENGTH} ASCII characters",
            path.display()
        );
        Ok(Self(token.to_owned()))
    }

    /// The token that a daemon accepts. It is made at the first start, and refused if anybody else
    /// could have read or planted it.
    pub fn keep(path: &Path) -> anyhow::Result<Self> {
        if !path.exists() {
            let mut secret = [0; 32];
            getrandom::fill(&mut secret).context("cannot get random bytes for a token")?;
            write_atomically(path, format!("{}\n", hex::encode(secret)).as_bytes(), 0o600)?;
        }
        let file = fs::metadata(path).with_context(|| format!("cannot use {}", path.display()))?;
        ensure!(
            file.uid() == rustix::process::geteuid().as_raw() && file.mode() & 0o077 == 0,
            "{} must belong to this user and have mode 0600; remove it to get a new token",
            path.display()
        );
        Self::read(path)
    }

    /// Compares in constant time.
    pub fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }

    /// The secret itself, to be sent.
    pub fn reveal(self) -> String {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_token_survives_a_restart_but_not_exposure() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let first = Token::keep(&path).unwrap().reveal();
        assert!(Token::keep(&path).unwrap().matches(&first));
        assert!(!Token::keep(&path).unwrap().matches(&first[1..]));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(Token::keep(&path).is_err());
    }
}
