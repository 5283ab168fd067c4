//! Heartbeats and their responses carry a MAC, and the secret is never sent.
//!
//! A node acts on responses as root, and anybody can listen at a stopped resource manager's port.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenantry_service::Token;

/// A message, with a keyed hash of it and of what it answers.
#[derive(Serialize, Deserialize)]
pub struct Signed {
    text: String,
    mac: String,
}

impl Signed {
    /// A request needs a nonce, or an old response could be replayed for it.
    pub fn new(
        secret: &Token,
        in_reply_to: Option<&Self>,
        message: &impl Serialize,
    ) -> serde_json::Result<Self> {
        let text = serde_json::to_string(message)?;
        Ok(Self { mac: compute_mac(secret, in_reply_to, &text).to_string(), text })
    }

    /// None, unless it was made with the same secret and for the same request.
    pub fn verify<T: DeserializeOwned>(
        &self,
        secret: &Token,
        in_reply_to: Option<&Self>,
    ) -> Option<T> {
        // Hashes compare in constant time.
        let is_authentic =
            blake3::Hash::from_hex(&self.mac).ok()? == compute_mac(secret, in_reply_to, &self.text);
        is_authentic.then(|| serde_json::from_str(&self.text).ok())?
    }
}

fn compute_mac(secret: &Token, in_reply_to: Option<&Signed>, text: &str) -> blake3::Hash {
    let key =
        blake3::derive_key("tenantry scheduler heartbeats", secret.clone().reveal().as_bytes());
    let request = blake3::hash(in_reply_to.map_or("", |request| &request.mac).as_bytes());
    blake3::Hasher::new_keyed(&key).update(request.as_bytes()).update(text.as_bytes()).finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_verifies_only_with_its_secret_its_request_and_its_text() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] =
            ["a", "b"].map(|name| Token::ensure(&folder.path().join(name)).unwrap());
        let [first, second] = [1, 2].map(|sequence| Signed::new(&ours, None, &sequence).unwrap());
        let response = Signed::new(&ours, Some(&first), &7).unwrap();
        assert_eq!(response.verify(&ours, Some(&first)), Some(7));
        assert_eq!(response.verify::<u8>(&theirs, Some(&first)), None);
        assert_eq!(response.verify::<u8>(&ours, Some(&second)), None);
        assert_eq!(first.verify::<u8>(&ours, Some(&first)), None);
        assert_eq!(Signed { text: "8".into(), ..response }.verify::<u8>(&ours, Some(&first)), None);
    }
}
