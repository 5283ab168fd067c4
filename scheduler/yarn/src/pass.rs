//! The secret of one application.

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tenantry_service::Token;

use crate::ApplicationId;

/// It lets its holder ask for containers in that application, and read its logs and shared files.
/// Any daemon can derive it, so none has to remember it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pass(pub(crate) String);

impl Pass {
    /// From the `secret` that the scheduler's daemons share.
    pub fn derive(secret: &Token, application: ApplicationId) -> Self {
        let key = blake3::derive_key("tenantry scheduler pass", secret.clone().reveal().as_bytes());
        Self(blake3::keyed_hash(&key, application.to_string().as_bytes()).to_string())
    }

    /// Compares in constant time.
    pub fn matches(&self, offered: Option<&str>) -> bool {
        self.0.as_bytes().ct_eq(offered.unwrap_or_default().as_bytes()).into()
    }

    /// The secret itself, to be sent.
    pub fn reveal(&self) -> String {
        self.0.clone()
    }
}
