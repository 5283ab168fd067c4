//! A plain HTTP/1.1 GET, for bulk data and for the routes that users call too.

use axum::BoxError;
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use futures_util::TryFutureExt;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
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
        let begin = async {
            let kept = http1.lock().take();
            // A kept connection may have been closed meanwhile.
            if let Some(kept) = kept
                && let Ok(begun) = self.get(kept, path).await
            {
                return Ok(begun);
            }
            let (sender, connection) =
                handshake(address.clone().dial_tcp(self.server).await?).await?;
            tokio::spawn(connection);
            self.get(sender, path).await
        };
        let failed = |why: BoxError| CallError::no_response(address, root_cause(&*why));
        let (status, body) = block_on(async {
            let (sender, response) = within(self.timeout, address, begin.map_err(failed)).await?;
            let (status, body) = (response.status(), Limited::new(response, self.max_reply_bytes));
            let body = within(self.timeout, address, body.collect().map_err(failed)).await?;
            *http1.lock() = Some(sender);
            Ok((status, body.to_bytes()))
        })?;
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

    async fn get(
        &self,
        mut sender: Http1,
        path: &str,
    ) -> Result<(Http1, Response<Incoming>), BoxError> {
        let mut request = Request::get(path).header(HOST, self.peers[0].address.authority());
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        sender.ready().await?;
        let response = sender.send_request(request.body(Empty::new())?).await?;
        Ok((sender, response))
    }
}
