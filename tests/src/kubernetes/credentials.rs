//! The certificates, keys and kubeconfig files of a test cluster.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::write;

/// Writes the files that the API server reads, and returns the administrator's token.
/// The keys are ECDSA: a guest would take many seconds to make RSA ones.
pub fn generate(folder: &Path, server_names: &[&str]) -> String {
    let new_key = || KeyPair::generate().expect("a key");
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test cluster");
    let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("a CA");

    let key = new_key();
    let names: Vec<String> = server_names.iter().map(|name| (*name).into()).collect();
    let server = CertificateParams::new(names).and_then(|it| it.signed_by(&key, &authority));
    write(folder.join("ca.crt"), authority.pem());
    write(folder.join("server.crt"), server.expect("a certificate").pem());
    write(folder.join("server.key"), key.serialize_pem());
    let signing_key = new_key();
    write(folder.join("service-accounts.key"), signing_key.serialize_pem());
    write(folder.join("service-accounts.pub"), signing_key.public_key_pem());

    let token = format!("{:032x}", fastrand::u128(..));
    write(folder.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"));
    token
}

/// A kubeconfig that refers to no other file.
pub fn kubeconfig(url: &str, ca: &str, token: &str, namespace: &str) -> String {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    let context = json!({"cluster": "test", "user": "test", "namespace": namespace});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    })
    .to_string()
}
