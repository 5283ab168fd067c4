//! A bearer token that the authority has signed: `tenantry1.CLAIMS.SIGNATURE`.
//!
//! Any daemon can check one against `ca.pem`, so no list of tokens has to be kept or copied.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rcgen::SigningKey;
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};

use crate::Identity;

/// The format's version. It also keeps a token's signature from ever fitting a certificate.
const PREFIX: &str = "tenantry1.";

pub fn sign(identity: &Identity, key: &impl SigningKey) -> anyhow::Result<String> {
    let signed = format!("{PREFIX}{}", BASE64.encode(serde_json::to_vec(identity)?));
    let signature = BASE64.encode(key.sign(signed.as_bytes())?);
    Ok(format!("{signed}.{signature}"))
}

/// None, unless one of the public `keys` has signed it.
pub fn verify(token: &str, keys: &[Vec<u8>]) -> Option<Identity> {
    let (signed, signature) = token.rsplit_once('.')?;
    let (claims, signature) = (signed.strip_prefix(PREFIX)?, BASE64.decode(signature).ok()?);
    let fits = |key: &&Vec<u8>| {
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key);
        key.verify(signed.as_bytes(), &signature).is_ok()
    };
    keys.iter().find(fits)?;
    serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()
}
