//! Heartbeats and orders prove where they come from, and the secret never travels.
//!
//! A node obeys as root, and while the resource manager is down, anybody can listen at its port.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenantry_service::Token;

/// A message, with a keyed hash of it and of what it answers.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    text: String,
    seal: String,
}

impl Sealed {
    /// A question needs a part that is never the same twice, or an old answer would fit it.
    pub fn new(
        secret: &Token,
        answering: Option<&Self>,
        message: &impl Serialize,
    ) -> serde_json::Result<Self> {
        let text = serde_json::to_string(message)?;
        Ok(Self { seal: seal(secret, answering, &text).to_string(), text })
    }

    /// None, unless it was made with the same secret and for the same question.
    pub fn open<T: DeserializeOwned>(&self, secret: &Token, answering: Option<&Self>) -> Option<T> {
        // Hashes compare in constant time.
        let is_genuine =
            blake3::Hash::from_hex(&self.seal).ok()? == seal(secret, answering, &self.text);
        is_genuine.then(|| serde_json::from_str(&self.text).ok())?
    }
}

fn seal(secret: &Token, answering: Option<&Sealed>, text: &str) -> blake3::Hash {
    let key = blake3::derive_key("tenantry scheduler seal", secret.clone().reveal().as_bytes());
    let question = blake3::hash(answering.map_or("", |question| &question.seal).as_bytes());
    blake3::Hasher::new_keyed(&key).update(question.as_bytes()).update(text.as_bytes()).finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_opens_only_with_its_secret_its_question_and_its_text() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] =
            ["a", "b"].map(|name| Token::ensure(&folder.path().join(name)).unwrap());
        let [first, second] = [1, 2].map(|beat| Sealed::new(&ours, None, &beat).unwrap());
        let answer = Sealed::new(&ours, Some(&first), &7).unwrap();
        assert_eq!(answer.open(&ours, Some(&first)), Some(7));
        assert_eq!(answer.open::<u8>(&theirs, Some(&first)), None);
        assert_eq!(answer.open::<u8>(&ours, Some(&second)), None);
        assert_eq!(first.open::<u8>(&ours, Some(&first)), None);
        assert_eq!(Sealed { text: "8".into(), ..answer }.open::<u8>(&ours, Some(&first)), None);
    }
}
