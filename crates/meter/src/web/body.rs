//! Bodies, which are read and made after the handler has returned, and by other tasks.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::{Wire, Workflow, thread};

pin_project! {
    /// The body of a request or a reply behind a [`ServerLayer`](super::ServerLayer).
    pub struct Body<B> {
        #[pin]
        inner: Option<B>,
        // In place of `inner`, why the request was refused.
        message: Option<Bytes>,
        workflow: Workflow,
        wire: Option<Wire>,
        note: fn(&Wire, usize),
    }
}

impl<B> Body<B> {
    /// Counts the head that goes before it, too.
    pub(super) fn new(inner: B, wire: Option<Wire>, note: fn(&Wire, usize)) -> Self {
        wire.iter().for_each(|wire| note(wire, 0));
        Self { inner: Some(inner), message: None, workflow: Workflow::current(), wire, note }
    }

    pub(super) fn saying(message: Option<Bytes>) -> Self {
        Self { inner: None, message, workflow: Workflow::default(), wire: None, note: Wire::sent }
    }
}

impl<B: http_body::Body<Data = Bytes>> http_body::Body for Body<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(this.message.take().map(Frame::data).map(Ok));
        };
        thread::serve(this.workflow, || {
            let outcome = inner.poll_frame(context);
            if let (Poll::Ready(Some(Ok(frame))), Some(wire)) = (&outcome, this.wire) {
                (this.note)(wire, frame.data_ref().map_or(0, Bytes::len));
            }
            outcome
        })
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.message.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let own = || SizeHint::with_exact(self.message.as_ref().map_or(0, Bytes::len) as u64);
        self.inner.as_ref().map_or_else(own, B::size_hint)
    }
}
