//! What a certificate or a signed token says of its holder.

use anyhow::Context;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use x509_parser::prelude::{ASN1Time, GeneralName, X509Certificate, parse_x509_certificate};

use crate::Role;
use crate::certificate::BACKDATE;

/// Somebody whose name and role the cluster's authority has signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// For the audit trail, and the user in the store.
    pub name: String,
    /// What they may do.
    pub role: Role,
    /// In seconds since 1970.
    pub(crate) issued: u64,
    /// Likewise.
    pub expires: u64,
    /// For a job, the node that has signed its certificate, and when that node's issuer was issued.
    #[serde(skip)]
    pub(crate) issuer: Option<(String, u64)>,
    /// For a job, its workflow.
    #[serde(skip)]
    pub(crate) workflow: Option<String>,
}

impl Identity {
    /// Reads a chain that has been verified. Only the authority itself gives roles: a certificate
    /// that comes with its issuer's is a job's, and so a submitter's, whatever it says.
    pub(crate) fn of_chain(
        chain: &[CertificateDer],
        roots: &[CertificateDer],
    ) -> anyhow::Result<Self> {
        // OpenSSL sends the authority's own certificate along.
        let chain =
            Vec::from_iter(chain.iter().filter(|it| !roots.iter().any(|root| **root == ***it)));
        let parse = |der| anyhow::Ok(parse_x509_certificate(der)?.1);
        let own = parse(*chain.first().context("there is no certificate")?)?;
        let issuer = match chain.get(1..) {
            None | Some([]) => None,
            Some([issuer]) => Some(parse(*issuer)?),
            Some(_) => anyhow::bail!("a chain has two certificates at most"),
        };
        let organization = own.subject().iter_organization().next().filter(|_| issuer.is_some());
        Ok(Self {
            name: name(&own)?,
            workflow: organization.and_then(|it| it.as_str().ok()).map(Into::into),
            role: if issuer.is_some() { Role::Submitter } else { role(&own)? },
            issued: issued(&own),
            expires: seconds(own.validity().not_after),
            issuer: issuer.map(|it| name(&it).map(|name| (name, issued(&it)))).transpose()?,
        })
    }
}

fn name(certificate: &X509Certificate) -> anyhow::Result<String> {
    let name = certificate.subject().iter_common_name().next();
    Ok(name.context("the certificate has no common name")?.as_str()?.into())
}

/// From an organizational unit, or else from a DNS name, which is all that Helm can set.
fn role(certificate: &X509Certificate) -> anyhow::Result<Role> {
    let mut units = certificate.subject().iter_organizational_unit();
    let by_unit = units.find_map(|unit| unit.as_str().ok()?.parse().ok());
    let by_dns_name = || {
        let names = &certificate.subject_alternative_name().ok()??.value.general_names;
        Role::iter().find(|role| names.contains(&GeneralName::DNSName(&role.dns_name())))
    };
    by_unit.or_else(by_dns_name).context(
        "the certificate has no role, in its organizational unit or as the DNS name \
         ROLE.tenantry.invalid",
    )
}

fn issued(certificate: &X509Certificate) -> u64 {
    seconds(certificate.validity().not_before) + BACKDATE.as_secs()
}

fn seconds(time: ASN1Time) -> u64 {
    time.timestamp().try_into().unwrap_or(0)
}
