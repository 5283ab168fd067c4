//! The secret that a store's daemons share. With it the name node signs a workflow into each block
//! token, which an unmodified client then carries down the whole pipeline.

use std::time::UNIX_EPOCH;

use prost::Message;
use tenantry_access::{Caller, Peer};

use crate::wire::{BlockToken, Grant};
use crate::{Exception, Kind, Result};

/// Signs and checks. It has no `Debug`, so that it cannot slip into a log.
#[derive(Clone)]
pub struct Key {
    tokens: [u8; 32],
    proof: blake3::Hash,
    uids: [u8; 32],
    redirects: [u8; 32],
}

impl Key {
    /// The key that goes with the text of a token file.
    pub fn derive(secret: &str) -> Self {
        let derive = |purpose| blake3::derive_key(purpose, secret.as_bytes());
        Self {
            tokens: derive("tenantry store v1 block tokens"),
            proof: derive("tenantry store v1 daemons").into(),
            uids: derive("tenantry store v1 daemons' users"),
            redirects: derive("tenantry store v1 redirects"),
        }
    }

    /// A token that allows what `grant` says.
    pub fn sign(&self, grant: &Grant) -> BlockToken {
        let grant = grant.encode_to_vec();
        let signature = blake3::keyed_hash(&self.tokens, &grant).as_bytes().to_vec();
        BlockToken { grant, signature, kind: "TENANTRY_BLOCK".into(), service: String::new() }
    }

    /// What a token allows on `block`.
    pub fn check(&self, token: Option<&BlockToken>, block: u64) -> Result<Grant> {
        // Comparing with a `Hash` takes constant time.
        let grant = token
            .filter(|token| blake3::keyed_hash(&self.tokens, &token.grant) == *token.signature)
            .and_then(|token| Grant::decode(&*token.grant).ok())
            .filter(|grant| grant.block == block)
            .ok_or_else(|| Kind::BadToken.because(format!("the token is not for block {block}")))?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        match grant.expires {
            Some(end) if now > end.into() => Err(Kind::BadToken.because("the token has expired")),
            _ => Ok(grant),
        }
    }

    /// What one daemon shows another.
    pub fn proof(&self) -> Vec<u8> {
        self.proof.as_bytes().to_vec()
    }

    /// Shows that a daemon of this store runs as `uid`. It is of no use to any other user.
    fn proof_for(&self, uid: u32) -> blake3::Hash {
        blake3::keyed_hash(&self.uids, &uid.to_le_bytes())
    }

    /// [`Self::proof_for`] this process's user.
    pub(crate) fn own_proof(&self) -> Vec<u8> {
        self.proof_for(rustix::process::geteuid().as_raw()).as_bytes().into()
    }

    /// Who is at the other end. A local user who shows [`Self::own_proof`] is a daemon.
    pub fn identify(&self, peer: &Peer, proof: Option<Vec<u8>>) -> Result<Caller> {
        match (Caller::by_connection(peer)?, proof) {
            (Caller::Local(user), Some(proof)) if self.proof_for(user.uid) == *proof => {
                Ok(Caller::Admin(format!("a daemon with uid {}", user.uid)))
            }
            (Caller::Local(_), Some(_)) => Err(wrong_token()),
            (caller, _) => Ok(caller),
        }
    }

    /// Shows a data node that the name node has put a user's WebHDFS request into `workflow`.
    pub fn sign_redirect(&self, user: &str, workflow: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.redirects, format!("{workflow} {user}").as_bytes())
    }

    /// Whether a `signature` in hexadecimal is that of [`Self::sign_redirect`].
    pub fn has_signed_redirect(&self, user: &str, workflow: &str, signature: &str) -> bool {
        let offered = blake3::Hash::from_hex(signature);
        !workflow.contains(' ') && offered.is_ok_and(|it| it == self.sign_redirect(user, workflow))
    }

    /// Checks that the caller is a daemon of this store.
    pub fn admit(&self, proof: &[u8]) -> Result<()> {
        (self.proof == *proof).then_some(()).ok_or_else(wrong_token)
    }
}

fn wrong_token() -> Exception {
    Kind::Denied.because("this takes the name node's store.token")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_for_one_block_of_one_store_as_it_was_signed_and_not_for_ever() {
        let (key, grant) = (
            Key::derive("a"),
            Grant { block: 7, capacity: 0, workflow: "etl".into(), expires: Some(u64::MAX) },
        );
        let token = key.sign(&grant);
        assert_eq!(key.check(Some(&token), 7), Ok(grant.clone()));
        assert!(key.check(Some(&token), 8).is_err());
        assert!(key.check(None, 7).is_err());
        assert!(Key::derive("b").check(Some(&token), 7).is_err());
        assert!(
            key.check(Some(&key.sign(&Grant { expires: Some(1), ..grant.clone() })), 7).is_err()
        );

        let grant = Grant { workflow: "web".into(), ..grant }.encode_to_vec();
        assert!(key.check(Some(&BlockToken { grant, ..token }), 7).is_err());
    }
}
