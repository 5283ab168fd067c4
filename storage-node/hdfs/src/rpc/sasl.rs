//! The server's side of SASL DIGEST-MD5 (RFC 2831), by which a Java client proves that it holds a token.
//!
//! The user name is the token's identifier and the password is its password, both in Base64.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use crate::wire::Sasl;
use crate::wire::sasl::{Offer, State};
use crate::{Exception, Kind, Result, ensure};

const REALM: &str = "default";
/// The RFC's limit.
const MAX_RESPONSE_BYTES: usize = 4096;

/// Derives the passwords of one kind of token, so that no daemon has to remember them.
#[derive(Clone)]
pub struct TokenKey([u8; 32]);

impl TokenKey {
    /// For tokens of this `kind`, from a secret that the daemons share.
    pub fn derive(kind: &str, secret: &str) -> Self {
        let key = blake3::derive_key("tenantry passwords of Hadoop's tokens", secret.as_bytes());
        Self(blake3::keyed_hash(&key, kind.as_bytes()).into())
    }

    /// That of the token with this identifier. It compares in constant time.
    pub fn password(&self, identifier: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(&self.0, identifier)
    }
}

/// One connection's challenge.
pub struct Challenge {
    nonce: String,
}

impl Challenge {
    pub fn new() -> Result<Self> {
        let mut nonce = [0; 24];
        getrandom::fill(&mut nonce).map_err(|why| Kind::Io.because(why))?;
        Ok(Self { nonce: BASE64_STANDARD.encode(nonce) })
    }

    /// A client with no token for its protocol takes the second offer, and goes on to its context.
    pub fn offers(&self) -> Sasl {
        let challenge = format!(
            r#"realm="{REALM}",nonce="{}",qop="auth",charset=utf-8,algorithm=md5-sess"#,
            self.nonce
        );
        let token = Offer {
            method: "TOKEN".into(),
            mechanism: "DIGEST-MD5".into(),
            protocol: Some(String::new()),
            server: Some(REALM.into()),
            challenge: Some(challenge.into()),
        };
        let simple = Offer { method: "SIMPLE".into(), ..Offer::default() };
        Sasl { state: State::Negotiate.into(), token: None, offers: vec![token, simple] }
    }

    /// Returns the token's identifier, and the reply that proves the server to the client.
    pub fn verify(&self, key: &TokenKey, response: &[u8]) -> Result<(Vec<u8>, Sasl)> {
        let response = DigestResponse::parse(response)?;
        let password = BASE64_STANDARD.encode(key.password(&response.identifier).as_bytes());
        let digest = |method: &str| response.digest(REALM, &password, &self.nonce, method);
        let is_right = digest("AUTHENTICATE").as_bytes().ct_eq(response.digest.as_bytes());
        ensure!(bool::from(is_right), Kind::InvalidToken, "that is not a token of this cluster");
        let proof = format!("rspauth={}", digest(""));
        let reply =
            Sasl { state: State::Success.into(), token: Some(proof.into()), offers: vec![] };
        Ok((response.identifier, reply))
    }
}

/// A client's answer to the challenge.
pub struct DigestResponse {
    identifier: Vec<u8>,
    user: String,
    client_nonce: String,
    uri: String,
    digest: String,
}

impl DigestResponse {
    /// No value that Hadoop sends has a comma or a quote in it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len() <= MAX_RESPONSE_BYTES,
            Kind::Malformed,
            "the SASL response is too long"
        );
        let text = std::str::from_utf8(bytes).map_err(malformed)?;
        let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
        let values: BTreeMap<_, _> = pairs.map(|(name, it)| (name, it.trim_matches('"'))).collect();
        let value = |name: &str| {
            values.get(name).map(|it| it.to_string()).ok_or_else(|| malformed(format!("no {name}")))
        };
        let user = value("username")?;
        Ok(Self {
            identifier: BASE64_STANDARD.decode(&user).map_err(malformed)?,
            user,
            client_nonce: value("cnonce")?,
            uri: value("digest-uri")?,
            digest: value("response")?,
        })
    }

    /// For the first use of the nonce, and for authentication without integrity or privacy.
    fn digest(&self, realm: &str, password: &str, nonce: &str, method: &str) -> String {
        let Self { user, client_nonce, uri, .. } = self;
        let secret = Md5::digest(format!("{user}:{realm}:{password}"));
        let session = Md5::new_with_prefix(secret).chain_update(format!(":{nonce}:{client_nonce}"));
        let [session, request] =
            [session.finalize(), Md5::digest(format!("{method}:{uri}"))].map(hex::encode);
        hex::encode(Md5::digest(format!(
            "{session}:{nonce}:00000001:{client_nonce}:auth:{request}"
        )))
    }
}

fn malformed(why: impl std::fmt::Display) -> Exception {
    Kind::Malformed.because(format_args!("the SASL response is malformed: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digests_are_those_of_the_rfcs_example() {
        let response = DigestResponse {
            identifier: Vec::new(),
            user: "chris".into(),
            client_nonce: "OA6MHXh6VqTrRk".into(),
            uri: "imap/elwood.innosoft.com".into(),
            digest: String::new(),
        };
        let digest =
            |method| response.digest("elwood.innosoft.com", "secret", "OA6MG9tEQGm2hh", method);
        assert_eq!(digest("AUTHENTICATE"), "d388dad90d4bbd760a152321f2143af7");
        assert_eq!(digest(""), "ea40f60335c427b5527b84dbabcdfffd");
    }

    #[test]
    fn a_response_holds_for_one_challenge_and_one_kind_of_token() {
        let (key, challenge) = (TokenKey::derive("a", "secret"), Challenge::new().unwrap());
        let text = r#"username="aWQ=",cnonce="x",digest-uri="/default",response="#;
        let password = BASE64_STANDARD.encode(key.password(b"id").as_bytes());
        let unsigned = DigestResponse::parse(text.as_bytes()).unwrap();
        let signed =
            text.to_owned() + &unsigned.digest(REALM, &password, &challenge.nonce, "AUTHENTICATE");
        assert_eq!(challenge.verify(&key, signed.as_bytes()).unwrap().0, b"id");
        assert!(challenge.verify(&key, text.as_bytes()).is_err());
        assert!(challenge.verify(&TokenKey::derive("b", "secret"), signed.as_bytes()).is_err());
        assert!(Challenge::new().unwrap().verify(&key, signed.as_bytes()).is_err());
    }
}
