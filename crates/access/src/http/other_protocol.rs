//! A plaintext protocol that shares its port with HTTP. A connection's first byte tells them apart.

use std::pin::Pin;
use std::sync::Arc;

use tokio::time::timeout;

use super::idle::FIRST_REQUEST_TIMEOUT;
use crate::Accepted;

type Serving = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Serves the connections that begin with one byte, with which no method of HTTP does.
#[derive(Clone)]
pub struct OtherProtocol {
    first_byte: u8,
    serve: Arc<dyn Fn(Accepted) -> Serving + Send + Sync>,
}

impl OtherProtocol {
    /// `serve` gets each connection with nothing read from it.
    pub fn new<F: Future<Output = ()> + Send + 'static>(
        first_byte: u8,
        serve: impl Fn(Accepted) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { first_byte, serve: Arc::new(move |accepted| Box::pin(serve(accepted))) }
    }

    /// Serves a connection to its end, or else gives it back for HTTP.
    pub(super) async fn take(self, accepted: Accepted) -> Option<Accepted> {
        let mut first = [0];
        timeout(FIRST_REQUEST_TIMEOUT, accepted.stream.peek(&mut first)).await.ok()?.ok()?;
        if first != [self.first_byte] {
            return Some(accepted);
        }
        (self.serve)(accepted).await;
        None
    }
}
