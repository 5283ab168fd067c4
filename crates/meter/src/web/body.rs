//! Bodies, which are read and made after the handler has returned, and by other tasks.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::{Wire, Workflow, thread};

/// Data is charged as it is handed on. In pieces, that keeps pace with a slow client.
const MAX_PIECE_BYTES: usize = 256 << 10;

pin_project! {
    /// The body of a request or a reply behind a [`ServerLayer`](super::ServerLayer).
    pub struct Body<B> {
        #[pin]
        inner: Option<B>,
        // The rest of a large frame, or in place of `inner`, why the request was refused.
        pending: Bytes,
        workflow: Workflow,
        wire: Option<Wire>,
        note: fn(&Wire, usize),
    }
}

impl<B> Body<B> {
    /// Counts the head that goes before it, too.
    pub(super) fn new(inner: B, wire: Option<Wire>, note: fn(&Wire, usize)) -> Self {
        wire.iter().for_each(|wire| note(wire, 0));
        Self {
            inner: Some(inner),
            pending: Bytes::new(),
            workflow: Workflow::current(),
            wire,
            note,
        }
    }

    pub(super) fn with_message(message: Option<Bytes>) -> Self {
        Self {
            inner: None,
            pending: message.unwrap_or_default(),
            workflow: Workflow::default(),
            wire: None,
            note: Wire::sent,
        }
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
        thread::serve(this.workflow, || {
            if this.pending.is_empty() {
                let Some(inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
                match ready!(inner.poll_frame(context)) {
                    Some(Ok(frame)) if frame.is_data() => {
                        *this.pending = frame.into_data().unwrap_or_default()
                    }
                    other => return Poll::Ready(other),
                }
            }
            let piece = this.pending.split_to(this.pending.len().min(MAX_PIECE_BYTES));
            this.wire.iter().for_each(|wire| (this.note)(wire, piece.len()));
            Poll::Ready(Some(Ok(Frame::data(piece))))
        })
    }

    fn is_end_stream(&self) -> bool {
        self.pending.is_empty() && self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let mut hint = self.inner.as_ref().map_or(SizeHint::with_exact(0), B::size_hint);
        let with_pending = |bytes: u64| bytes.saturating_add(self.pending.len() as u64);
        hint.upper().into_iter().for_each(|upper| hint.set_upper(with_pending(upper)));
        hint.set_lower(with_pending(hint.lower()));
        hint
    }
}

#[cfg(test)]
mod tests {
    use http_body::Body as _;

    use super::*;

    #[tokio::test]
    async fn a_large_frame_goes_out_whole_in_pieces() {
        let mut body = Body::new("x".repeat(MAX_PIECE_BYTES + 7), None, Wire::sent);
        let first = std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await;
        assert_eq!(first.unwrap().unwrap().data_ref().unwrap().len(), MAX_PIECE_BYTES);
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(7), false));
    }
}
