//! Secrets in files: the token that allows changes, and those that the store's and the scheduler's
//! daemons share.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use subtle::ConstantTimeEq;
use tenantry_access::Credentials;

use crate::{DataDir, write_atomically};

const MIN_LENGTH: usize = 16;

/// A bearer token. It has no `Debug`, so that it cannot slip into a log.
#[derive(Clone)]
pub struct Token(pub(crate) String);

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

    /// The one that a client sends: that in the `file` which was named, or else the folder's own if it
    /// can be read. A certificate goes before the second, since it has a name for the audit trail.
    pub fn for_client(file: Option<&Path>, dir: &DataDir) -> anyhow::Result<Option<Self>> {
        match file {
            Some(file) => Self::read(file).map(Some),
            None if Credentials::current().is_some_and(|own| own.identity.is_some()) => Ok(None),
            None => Ok(Self::read(&dir.token()).ok()),
        }
    }

    /// Loads or creates a daemon's token. It fails if another user could have read or written it.
    pub fn ensure(path: &Path) -> anyhow::Result<Self> {
        if !path.exists() {
            Self::generate()?.save(path)?;
        }
        let file = fs::metadata(path).with_context(|| format!("cannot use {}", path.display()))?;
        ensure!(
            file.uid() == rustix::process::geteuid().as_raw() && file.mode() & 0o077 == 0,
            "{} must belong to this user and have mode 0600; remove it to get a new token",
            path.display()
        );
        Self::read(path)
    }

    pub(crate) fn generate() -> anyhow::Result<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).context("cannot get random bytes for a token")?;
        Ok(Self(hex::encode(secret)))
    }

    pub(crate) fn save(&self, path: &Path) -> anyhow::Result<()> {
        Ok(write_atomically(path, format!("{}\n", self.0).as_bytes(), 0o600)?)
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
        let first = Token::ensure(&path).unwrap().reveal();
        assert!(Token::ensure(&path).unwrap().matches(&first));
        assert!(!Token::ensure(&path).unwrap().matches(&first[1..]));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(Token::ensure(&path).is_err());
    }
}
