//! Discarding the rest of an HTTP request that has been answered early.
//!
//! Many clients send all of a body before they read. If the connection closed on them, they would
//! see a broken pipe in place of the reply.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::http::header::EXPECT;
use axum::http::request::Parts;
use futures_util::{Stream, StreamExt};
use tokio::runtime::Handle;
use tokio::time::timeout;

const DISCARD_FOR: Duration = Duration::from_secs(30);

struct RequestBody {
    /// None only while it is dropped.
    rest: Option<BodyDataStream>,
    /// A client that expects `100 Continue` sends nothing until it is asked.
    is_being_sent: bool,
    /// A handler may read it, and drop it, on a thread of its own.
    runtime: Handle,
}

/// The same body. If a handler drops it, the rest is still read.
pub fn read_to_the_end(body: Body, head: &Parts) -> Body {
    if body.is_end_stream() {
        return body;
    }
    Body::from_stream(RequestBody {
        rest: Some(body.into_data_stream()),
        is_being_sent: !head.headers.contains_key(EXPECT),
        runtime: Handle::current(),
    })
}

impl Stream for RequestBody {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some(rest) = &mut this.rest else { return Poll::Ready(None) };
        let next = rest.poll_next_unpin(context);
        this.is_being_sent = !matches!(next, Poll::Ready(None | Some(Err(_))));
        next
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut rest) = self.rest.take().filter(|_| self.is_being_sent) {
            self.runtime.spawn(async move {
                let discard = async { while let Some(Ok(_)) = rest.next().await {} };
                timeout(DISCARD_FOR, discard).await.ok();
            });
        }
    }
}
