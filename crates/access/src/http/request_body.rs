//! A request's body, which may not stall, and is read to its end even if no handler wants it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::EXPECT;
use axum::http::{Request, Version};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::time::{Sleep, sleep, timeout};

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Many clients send all of a body before they read, and would get EPIPE in place of the reply.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

struct RequestBody {
    /// None after its end.
    rest: Option<Incoming>,
    /// Runs while a handler waits for more.
    stall: Option<Pin<Box<Sleep>>>,
    /// A client that expects `100 Continue` sends nothing until it is asked.
    is_being_sent: bool,
    /// A handler may read it, and drop it, on a thread of its own.
    runtime: Handle,
}

/// gRPC's streams are left as they are, since they may be silent for any time.
pub fn bounded(request: Request<Incoming>) -> Request<Body> {
    // Only their paths begin with a package's name.
    let service = request.uri().path().split('/').nth(1);
    let is_grpc =
        request.version() == Version::HTTP_2 && service.is_some_and(|it| it.contains('.'));
    let is_being_sent = !request.headers().contains_key(EXPECT);
    request.map(|body| match is_grpc || body.is_end_stream() {
        true => Body::new(body),
        false => Body::new(RequestBody {
            rest: Some(body),
            stall: None,
            is_being_sent,
            runtime: Handle::current(),
        }),
    })
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(rest) = &mut this.rest else { return Poll::Ready(None) };
        this.is_being_sent = true;
        let frame = match Pin::new(rest).poll_frame(context) {
            Poll::Ready(frame) => frame.map(|frame| frame.map_err(BoxError::from)),
            Poll::Pending => {
                let stall = this.stall.get_or_insert_with(|| Box::pin(sleep(STALL_TIMEOUT)));
                ready!(stall.as_mut().poll(context));
                let why = io::Error::new(io::ErrorKind::TimedOut, "the client has stopped sending");
                Some(Err(why.into()))
            }
        };
        this.stall = None;
        if !matches!(frame, Some(Ok(_))) {
            this.rest = None;
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.rest.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut rest) = self.rest.take().filter(|_| self.is_being_sent) {
            self.runtime.spawn(async move {
                let discard = async { while let Some(Ok(_)) = rest.frame().await {} };
                timeout(DISCARD_TIMEOUT, discard).await.ok();
            });
        }
    }
}
