//! The job token: the secret of one application.

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tenantry_access::http::bearer;
use tenantry_service::Token;

use crate::{ApiError, ApplicationId};

/// It lets its holder ask for containers in that application, and read its logs and shared files.
/// Any daemon can derive it, so none has to remember it.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobToken(pub(crate) String);

impl JobToken {
    /// From the `secret` that the scheduler's daemons share.
    pub fn derive(secret: &Token, application: ApplicationId) -> Self {
        let key = blake3::derive_key("tenantry scheduler pass", secret.clone().reveal().as_bytes());
        Self(blake3::keyed_hash(&key, application.to_string().as_bytes()).to_string())
    }

    /// Refuses a request that does not bear it. Compares in constant time.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let offered = bearer(headers).unwrap_or_default();
        match self.0.as_bytes().ct_eq(offered.as_bytes()).into() {
            true => Ok(()),
            false => Err(ApiError::unauthorized("this needs the application's job token")),
        }
    }

    /// The secret itself, to be sent.
    pub fn reveal(&self) -> String {
        self.0.clone()
    }
}
