//! A cluster's certificate authority: a folder with its keys in `authority/`, and beside that a
//! folder for each host and each person.

use std::fs::{DirBuilder, File, TryLockError};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::certificate::{
    self, AUTHORITY, CertSpec, ETCD, ETCD_AUTHORITY, Files, ISSUER, OWN, Signed, time_at, unix_now,
};
use crate::revoked::{self, Revoked};
use crate::{Identity, Role, token};

const OWN_FOLDER: &str = "authority";
/// The bound of X.509 on a common name.
const MAX_NAME_BYTES: usize = 64;

/// A host or a person, and any other names and addresses that it is called by: `NAME=OTHER=OTHER`.
#[derive(Clone, Debug)]
pub struct Host {
    /// Also that of its folder.
    pub name: String,
    aliases: Vec<String>,
}

impl FromStr for Host {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut names = text.split('=').map(|name| name.trim().to_owned());
        let host = Self { name: names.next().unwrap_or_default(), aliases: names.collect() };
        for name in host.aliases.iter().chain([&host.name]) {
            let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._@".contains(c));
            ensure!(
                is_name || name.parse::<IpAddr>().is_ok(),
                "{name:?} is neither an address nor a name; leave out any scheme and port"
            );
        }
        ensure!(
            host.name.len() <= MAX_NAME_BYTES,
            "the first name has {MAX_NAME_BYTES} bytes at most; write SHORT={}",
            host.name
        );
        ensure!(
            host.name != OWN_FOLDER,
            "{OWN_FOLDER:?} is the name of the authority's own folder"
        );
        Ok(host)
    }
}

/// Signs certificates and tokens.
pub struct Authority {
    root: PathBuf,
    revoked: Revoked,
}

impl Authority {
    /// How long its own certificates are valid.
    pub const LIFETIME: Duration = Duration::from_secs(20 * 365 * 86_400);

    /// Makes a new one. It never replaces another.
    pub fn create(root: &Path) -> anyhow::Result<Self> {
        let folder = root.join(OWN_FOLDER);
        ensure!(
            !folder.exists(),
            "{} has an authority already; add to it with `tenantry certs issue`",
            root.display()
        );
        make_folder(&folder)?;
        for (name, files) in [("Tenantry", AUTHORITY), ("Tenantry's etcd", ETCD_AUTHORITY)] {
            let cert = CertSpec::new(name, unix_now(), Self::LIFETIME).for_signing(1);
            cert.sign(None)?.save(&folder, files)?;
        }
        Self::open(root)
    }

    /// Opens one that has been made before.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let folder = root.join(OWN_FOLDER);
        ensure!(
            folder.join(AUTHORITY.1).exists(),
            "{} has no authority that you can read; make one with `tenantry certs create`",
            root.display()
        );
        Ok(Self { root: root.into(), revoked: Revoked::load(&folder)? })
    }

    /// Makes or renews the folder of a person or a host, and returns it. It refuses a folder with
    /// keys that it would not renew: they would expire unseen, or give the holder more than its role.
    pub fn issue(&self, host: &Host, role: Role, lifetime: Duration) -> anyhow::Result<PathBuf> {
        let folder = self.root.join(&host.name);
        let refuse =
            |Files(certificate, key): Files, whose: &str, flags: &str| -> anyhow::Result<()> {
                ensure!(
                    !folder.join(certificate).exists() && !folder.join(key).exists(),
                    "{} is a {whose}'s folder; renew it with {flags}, or to change its role, run \
                     `tenantry certs revoke` and delete the folder first",
                    folder.display()
                );
                Ok(())
            };
        refuse(ETCD, "master", "--role node --master")?;
        if role != Role::Node {
            refuse(ISSUER, "node", "--role node")?;
        }
        self.issue_for_role(host, role, lifetime)
    }

    fn issue_for_role(
        &self,
        host: &Host,
        role: Role,
        lifetime: Duration,
    ) -> anyhow::Result<PathBuf> {
        let (folder, issued) = (self.root.join(&host.name), self.now_for(&host.name)?);
        let cert = || CertSpec::new(&host.name, issued, lifetime);
        let served = match role {
            Role::Node => host.all_names(),
            // For Prometheus to verify. No daemon is called by this name, so it cannot pose as one.
            Role::Agent => vec![role.dns_name()],
            _ => Vec::new(),
        };
        make_folder(&folder)?;
        self.sign(cert().for_hosts(&served)?.in_role(role), AUTHORITY, &folder, OWN)?;
        if role == Role::Node {
            self.sign(cert().for_signing_jobs(), AUTHORITY, &folder, ISSUER)?;
        }
        if let Ok(list) = certificate::read(&self.folder(), revoked::FILE) {
            certificate::replace(folder.join(revoked::FILE), &list, 0o644)?;
        }
        Ok(folder)
    }

    /// As [`Self::issue`] for a node, with what an etcd member and its clients need.
    pub fn issue_master(&self, host: &Host, lifetime: Duration) -> anyhow::Result<PathBuf> {
        let folder = self.issue_for_role(host, Role::Node, lifetime)?;
        let cert = CertSpec::new(&host.name, unix_now(), lifetime).for_hosts(&host.all_names())?;
        self.sign(cert, ETCD_AUTHORITY, &folder, ETCD).map(|()| folder)
    }

    /// A bearer token.
    pub fn token(&self, holder: &Host, role: Role, lifetime: Duration) -> anyhow::Result<String> {
        let (name, issued) = (holder.name.clone(), self.now_for(&holder.name)?);
        let expires = issued + lifetime.as_secs();
        let identity = Identity { name, role, issued, expires, issuer: None, workflow: None };
        token::sign(&identity, Signed::load(&self.folder(), AUTHORITY)?.signer()?.key())
    }

    /// Revokes all that has been issued to a name so far. Returns the file that the daemons need.
    pub fn revoke(&self, holder: &Host) -> anyhow::Result<PathBuf> {
        let (file, now) = (self.folder().join(revoked::FILE), time_at(self.now_for(&holder.name)?));
        // Of two at once, the later would drop the other's line.
        let lock = File::open(self.folder())?;
        ensure!(
            !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)),
            "another `certs revoke` is changing {}; try again",
            file.display()
        );
        let earlier = match file.try_exists()? {
            true => certificate::read(&self.folder(), revoked::FILE)?,
            false => String::new(),
        };
        let line = format!("{} {}", holder.name, humantime::format_rfc3339_seconds(now));
        let list: String = earlier.lines().chain([&*line]).flat_map(|it| [it, "\n"]).collect();
        certificate::replace(file.clone(), &list, 0o644).map(|()| file)
    }

    fn folder(&self) -> PathBuf {
        self.root.join(OWN_FOLDER)
    }

    /// Later than the name's last revocation, even if that was in this second.
    fn now_for(&self, name: &str) -> anyhow::Result<u64> {
        let earliest = self.revoked.until(name).unwrap_or(0).checked_add(1);
        Ok(earliest.with_context(|| format!("{name} is revoked for good"))?.max(unix_now()))
    }

    fn sign(&self, cert: CertSpec, by: Files, folder: &Path, files: Files) -> anyhow::Result<()> {
        let authority = Signed::load(&self.folder(), by)?;
        cert.sign(Some(&authority.signer()?))?.save(folder, files)?;
        certificate::replace(folder.join(by.0), &authority.certificate, 0o644)
    }
}

impl Host {
    /// Its name, its aliases, and loopback for commands on the host itself.
    fn all_names(&self) -> Vec<String> {
        let own = [&self.name].into_iter().chain(&self.aliases).map(String::as_str);
        own.chain(["localhost", "127.0.0.1", "::1"]).map(Into::into).collect()
    }
}

fn make_folder(folder: &Path) -> anyhow::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {}", folder.display()))
}
