//! Making certificates, and the pairs of files that they are kept in.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};

use crate::Role;

/// A certificate is valid from this long before it was made, since clocks differ.
pub const BACKDATE: Duration = Duration::from_secs(3600);
/// The only host name that a node can put into a job's certificate, so that a job cannot pose as a daemon.
pub const JOB_HOST: &str = "job.tenantry.invalid";

pub type Signer = Issuer<'static, KeyPair>;

/// The names of a certificate's file and of its key's.
#[derive(Clone, Copy)]
pub struct Files(pub &'static str, pub &'static str);

pub const AUTHORITY: Files = Files("ca.pem", "ca-key.pem");
pub const OWN: Files = Files("cert.pem", "key.pem");
pub const ISSUER: Files = Files("issuer.pem", "issuer-key.pem");
/// etcd lets in whoever its authority has signed for, so it has one of its own.
pub const ETCD_AUTHORITY: Files = Files("etcd-ca.pem", "etcd-ca-key.pem");
pub const ETCD: Files = Files("etcd-cert.pem", "etcd-key.pem");

/// A certificate that is yet to be signed.
pub struct CertSpec(CertificateParams);

/// A certificate and its key, in PEM.
pub struct Signed {
    pub certificate: String,
    pub key: String,
}

impl CertSpec {
    /// `issued` is in seconds since 1970.
    pub fn new(name: &str, issued: u64, lifetime: Duration) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = (time_at(issued) - BACKDATE).into();
        params.not_after = (time_at(issued) + lifetime).into();
        params.use_authority_key_identifier_extension = true;
        Self(params)
    }

    /// For a client, and for a server by each of the names in `hosts`.
    pub fn for_hosts(mut self, hosts: &[String]) -> anyhow::Result<Self> {
        self.0.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        self.0.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        self.0.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.0
            .extended_key_usages
            .extend(hosts.first().and(Some(ExtendedKeyUsagePurpose::ServerAuth)));
        Ok(self)
    }

    pub fn in_role(self, role: Role) -> Self {
        self.in_unit(&role.to_string())
    }

    /// For a job.
    pub fn in_workflow(mut self, workflow: &str) -> Self {
        self.0.distinguished_name.push(DnType::OrganizationName, workflow);
        self
    }

    /// For an authority, with so many levels of others below it.
    pub fn for_signing(mut self, levels: u8) -> Self {
        self.0.is_ca = IsCa::Ca(BasicConstraints::Constrained(levels));
        self.0.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        self
    }

    /// For the intermediate CA with which a node signs its jobs' certificates.
    pub fn for_signing_jobs(mut self) -> Self {
        let addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
        self.0.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName(JOB_HOST.into())],
            excluded_subtrees: addresses.map(GeneralSubtree::IpAddress).into(),
        });
        self.for_signing(0).in_unit("jobs")
    }

    /// With a new key. Without a `signer`, that key signs it.
    pub fn sign(self, signer: Option<&Signer>) -> anyhow::Result<Signed> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = match signer {
            Some(signer) => self.0.signed_by(&key, signer)?,
            None => self.0.self_signed(&key)?,
        };
        Ok(Signed { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    fn in_unit(mut self, unit: &str) -> Self {
        self.0.distinguished_name.push(DnType::OrganizationalUnitName, unit);
        self
    }
}

impl Signed {
    pub fn load(folder: &Path, Files(certificate, key): Files) -> anyhow::Result<Self> {
        Ok(Self { certificate: read(folder, certificate)?, key: read(folder, key)? })
    }

    /// None, if there is no such certificate.
    pub fn find(folder: &Path, files: Files) -> anyhow::Result<Option<Self>> {
        folder.join(files.0).exists().then(|| Self::load(folder, files)).transpose()
    }

    pub fn save(&self, folder: &Path, Files(certificate, key): Files) -> anyhow::Result<()> {
        replace(folder.join(key), &self.key, 0o600)?;
        replace(folder.join(certificate), &self.certificate, 0o644)
    }

    pub fn signer(&self) -> anyhow::Result<Signer> {
        Ok(Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?)
    }
}

pub fn read(folder: &Path, name: &str) -> anyhow::Result<String> {
    let file = folder.join(name);
    fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
}

/// Writes a file whole, so that no reader and no crash sees a part of it. One that is there already
/// keeps its owner and its mode, and a symbolic link to it stays.
pub fn replace(file: PathBuf, text: &str, mode: u32) -> anyhow::Result<()> {
    let target = fs::canonicalize(&file).unwrap_or_else(|_| file.clone());
    let folder = target.parent().unwrap_or(&target);
    let through_temporary = || -> io::Result<()> {
        let mut new = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        if let Ok(old) = target.metadata() {
            // Only root may give a file away.
            fchown(new.as_file(), Some(old.uid()), Some(old.gid())).ok();
            new.as_file().set_permissions(old.permissions())?;
        }
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        new.persist(&target)?;
        File::open(folder)?.sync_all()
    };
    through_temporary().with_context(|| format!("cannot write {}", file.display()))
}

/// For a job's files, which nothing reads yet and no crash needs. It does not wait for the disk.
pub fn write_unsynced(file: PathBuf, text: &str, mode: u32) -> anyhow::Result<()> {
    let opened = File::options().write(true).create(true).truncate(true).mode(mode).open(&file);
    let written = opened.and_then(|mut opened| opened.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", file.display()))
}

pub(crate) fn unix_now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub(crate) fn time_at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}
