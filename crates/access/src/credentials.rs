//! The certificates of this process, from the folder that `--tls` names.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::client::{Resumption, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::watch;
use x509_parser::parse_x509_certificate;

use crate::certificate::{
    self, AUTHORITY, CertSpec, ETCD, ETCD_AUTHORITY, ISSUER, JOB_HOST, OWN, Signed, unix_now,
};
use crate::local::jobs::Job;
use crate::revoked::Revoked;
use crate::{Denial, Identity, Role, token};

/// The environment variable that names the folder.
pub const VARIABLE: &str = "TENANTRY_TLS";
const JOB_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

static CURRENT: LazyLock<watch::Sender<Option<Arc<Credentials>>>> =
    LazyLock::new(watch::Sender::default);

/// Whom a process trusts, and who it is.
pub struct Credentials {
    /// None for a client that has only `ca.pem`, and goes by a token.
    pub identity: Option<Identity>,
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) server: Option<Arc<ServerConfig>>,
    pub(crate) revoked: Revoked,
    pub(crate) roots: Vec<CertificateDer<'static>>,
    folder: PathBuf,
    authorities: String,
    public_keys: Vec<Vec<u8>>,
    issuer: Option<Signed>,
}

/// Loads the credentials in `folder`, or else those that the environment names. A later call changes
/// nothing once some are loaded.
pub fn init(folder: Option<&Path>) -> anyhow::Result<()> {
    let named = std::env::var_os(VARIABLE).map(PathBuf::from);
    let folder = folder.or(named.as_deref()).filter(|folder| !folder.as_os_str().is_empty());
    match folder.filter(|_| Credentials::current().is_none()) {
        Some(folder) => install(&std::path::absolute(folder)?),
        None => Ok(()),
    }
}

/// Reads the folder again, if there is one. If that fails, nothing has changed.
pub fn reload() -> anyhow::Result<()> {
    Credentials::current().map_or(Ok(()), |old| install(&old.folder))
}

/// The scheme of the URLs that this process serves and calls.
pub fn scheme() -> &'static str {
    if Credentials::current().is_some() { "https" } else { "http" }
}

/// Refuses `https` URLs if this process has no credentials: it would send its token in plaintext.
pub fn check_scheme(urls: &str) -> anyhow::Result<()> {
    let can = !urls.contains("https://") || Credentials::current().is_some();
    ensure!(can, "calling {urls} takes the certificates of --tls");
    Ok(())
}

fn install(folder: &Path) -> anyhow::Result<()> {
    let credentials = Credentials::load(folder)
        .with_context(|| format!("cannot use the certificates in {}", folder.display()))?;
    CURRENT.send_replace(Some(Arc::new(credentials)));
    Ok(())
}

impl Identity {
    /// Whether it is still valid, which can change while a connection lasts.
    pub(crate) fn check(&self) -> Result<(), Denial> {
        let is_revoked = |own: Arc<Credentials>| own.revoked.covers(self);
        if self.expires < unix_now() {
            Err(Denial::Expired(self.name.clone()))
        } else if Credentials::current().is_some_and(is_revoked) {
            Err(Denial::Revoked(self.name.clone()))
        } else {
            Ok(())
        }
    }

    /// Ends when it has been revoked.
    pub(crate) async fn revocation(&self) {
        let is_revoked = |own: &Credentials| own.revoked.covers(self);
        // Cannot fail: the sender is a static.
        CURRENT.subscribe().wait_for(|own| own.as_deref().is_some_and(is_revoked)).await.ok();
    }
}

impl Credentials {
    /// Those of this process.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.borrow().clone()
    }

    pub(crate) fn load(folder: &Path) -> anyhow::Result<Self> {
        let authorities = certificate::read(folder, AUTHORITY.0)?;
        let (mut roots, mut public_keys) = (RootCertStore::empty(), Vec::new());
        let trusted = chain(&authorities).context(AUTHORITY.0)?;
        for authority in trusted.clone() {
            let (_, parsed) = parse_x509_certificate(&authority).context(AUTHORITY.0)?;
            public_keys.push(parsed.public_key().subject_public_key.data.to_vec());
            roots.add(authority).context(AUTHORITY.0)?;
        }
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but etcd's client needs it anyway"
        )]
        let (roots, provider) =
            (Arc::new(roots), Arc::new(rustls::crypto::ring::default_provider()));
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots.clone());

        let (identity, mut client, server) = match Signed::find(folder, OWN)? {
            None => (None, client.with_no_client_auth(), None),
            Some(own) => {
                let chain = chain(&own.certificate).context(OWN.0)?;
                let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).context(OWN.1)?;
                let identity = Identity::of_chain(&chain, &trusted).context(OWN.0)?;
                ensure!(identity.expires > unix_now(), "{} has expired; issue a new one", OWN.0);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
                let mut server = ServerConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()?
                    .with_client_cert_verifier(verifier.allow_unauthenticated().build()?)
                    .with_single_cert(chain.clone(), key.clone_key())
                    .with_context(|| format!("{} does not go with {}", OWN.1, OWN.0))?;
                server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
                server.send_tls13_tickets = 0;
                (Some(identity), client.with_client_auth_cert(chain, key)?, Some(Arc::new(server)))
            }
        };
        client.resumption = Resumption::disabled();
        Ok(Self {
            identity,
            client: Arc::new(client),
            server,
            revoked: Revoked::load(folder)?,
            issuer: Signed::find(folder, ISSUER)?,
            roots: trusted,
            folder: folder.into(),
            authorities,
            public_keys,
        })
    }

    /// Fills an existing `folder` with the credentials of a job that runs here. They
    /// count as issued when it was `submitted`, in seconds since 1970, so a revocation since then covers them.
    pub fn sign_job(&self, job: &Job, submitted: Option<u64>, folder: &Path) -> anyhow::Result<()> {
        let issuer = self.issuer.as_ref().with_context(|| {
            format!("{} has no {}, which a node's folder has", self.folder.display(), ISSUER.0)
        })?;
        let age = submitted.map_or(0, |submitted| unix_now().saturating_sub(submitted));
        let lifetime = JOB_LIFETIME + Duration::from_secs(age);
        let cert =
            CertSpec::new(&job.user, unix_now() - age, lifetime).for_hosts(&[JOB_HOST.into()])?;
        let cert = cert.in_role(Role::Submitter).in_workflow(&job.workflow);
        let mut signed = cert.sign(Some(&issuer.signer()?))?;
        signed.certificate += &issuer.certificate;
        certificate::write_unsynced(folder.join(OWN.1), &signed.key, 0o600)?;
        certificate::write_unsynced(folder.join(OWN.0), &signed.certificate, 0o644)?;
        certificate::write_unsynced(folder.join(AUTHORITY.0), &self.authorities, 0o644)
    }

    /// Refuses a `host` by which nobody could call this process.
    pub fn check_name(&self, host: &str) -> anyhow::Result<()> {
        let own = chain(&certificate::read(&self.folder, OWN.0)?)?;
        let fits = verify_server_name(&(&own[0]).try_into()?, &host.try_into()?).is_ok();
        let folder = self.folder.display();
        ensure!(
            fits,
            "the certificate in {folder} is not for {host}; issue a node's with NAME={host}, or \
             give one of its names with --advertise"
        );
        Ok(())
    }

    /// For etcd, in PEM: its authority, and this host's certificate and key.
    pub fn for_etcd(&self) -> anyhow::Result<[String; 3]> {
        let Signed { certificate, key } = Signed::load(&self.folder, ETCD)?;
        Ok([certificate::read(&self.folder, ETCD_AUTHORITY.0)?, certificate, key])
    }

    pub(crate) fn verify_token(&self, token: &str) -> Option<Identity> {
        token::verify(token, &self.public_keys)
    }
}

fn chain(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    ensure!(!chain.is_empty(), "it has no certificate in PEM");
    Ok(chain)
}
