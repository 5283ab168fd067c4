//! The job token: the secret of one application.

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tenantry_access::http::bearer;
use tenantry_service::Token;

use crate::{ApiError, ApplicationId};

/// It lets its holder ask for containers in that application, and read its logs and shared files.
/// It is `APPLICATION.MAC`. Any daemon can derive it, so none has to remember it.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobToken(pub(crate) String);

impl JobToken {
    /// From the `secret` that the scheduler's daemons share.
    pub fn derive(secret: &Token, application: ApplicationId) -> Self {
        let key =
            blake3::derive_key("tenantry scheduler job token", secret.clone().reveal().as_bytes());
        let mac = blake3::keyed_hash(&key, application.to_string().as_bytes());
        Self(format!("{application}.{mac}"))
    }

    /// The application whose job token a request bears.
    pub fn verify(secret: &Token, headers: &HeaderMap) -> Result<ApplicationId, ApiError> {
        let named = bearer(headers).and_then(|token| token.split_once('.')?.0.parse().ok());
        let application = named.ok_or_else(missing)?;
        Self::derive(secret, application).check(headers).map(|()| application)
    }

    /// Refuses a request that does not bear it. Compares in constant time.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let offered = bearer(headers).unwrap_or_default();
        match self.0.as_bytes().ct_eq(offered.as_bytes()).into() {
            true => Ok(()),
            false => Err(missing()),
        }
    }

    /// The secret itself, to be sent.
    pub fn reveal(&self) -> String {
        self.0.clone()
    }
}

fn missing() -> ApiError {
    ApiError::unauthorized("this needs the application's job token")
}
