//! A plain HTTP/1.1 GET, for bulk data and for the routes that users call too.

use axum::BoxError;
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::{Request, StatusCode};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use serde_json::Value;
use tonic::{Code, Status};

use crate::blocking::block_on;
use crate::client::{Peer, within};
use crate::error::root_cause;
use crate::{CallError, Client};

pub(crate) type Http1 = SendRequest<Empty<Bytes>>;

impl Client {
    /// Blocks until it has the whole body at `path`, from the first address.
    pub fn download(&self, path: &str) -> Result<Bytes, CallError> {
        let Peer { address, http1, .. } = &self.peers[0];
        let attempt = async {
            let kept = http1.lock().take();
            // A kept connection may have been closed meanwhile.
            if let Some(kept) = kept
                && let Ok(reply) = self.get(kept, path).await
            {
                return Ok(reply);
            }
            let (sender, connection) =
                handshake(address.clone().dial_tcp(self.server).await?).await?;
            tokio::spawn(connection);
            self.get(sender, path).await
        };
        let failed = |why: BoxError| CallError::no_response(address, root_cause(&*why));
        let (status, body) =
            block_on(within(self.timeout, address, async { attempt.await.map_err(failed) }))?;
        let code = match status {
            StatusCode::OK => return Ok(body),
            StatusCode::SERVICE_UNAVAILABLE => Code::ResourceExhausted,
            _ => Code::FailedPrecondition,
        };
        let error: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = error["RemoteException"]["message"].as_str().or(error["error"].as_str());
        let message = message.map_or_else(|| format!("{address} answers {status}"), String::from);
        Err(CallError::Rejected(Status::new(code, message)))
    }

    async fn get(&self, mut sender: Http1, path: &str) -> Result<(StatusCode, Bytes), BoxError> {
        let Peer { address, http1, .. } = &self.peers[0];
        let mut request = Request::get(path).header(HOST, address.authority());
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        sender.ready().await?;
        let (head, body) = sender.send_request(request.body(Empty::new())?).await?.into_parts();
        let body = Limited::new(body, self.max_reply_bytes).collect().await?.to_bytes();
        *http1.lock() = Some(sender);
        Ok((head.status, body))
    }
}
