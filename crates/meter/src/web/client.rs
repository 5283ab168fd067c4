//! The calling side.

use std::task::{Context, Poll};

use http::Request;
use tower::{Layer, Service};

use super::baggage;
use crate::Workflow;

/// Names the current workflow in each request that a client sends.
///
/// ```
/// use tenantry_meter::ClientLayer;
/// use tower::Layer;
///
/// # #[tokio::main] async fn main() {
/// let channel = tonic::transport::Endpoint::from_static("http://127.0.0.1:50051").connect_lazy();
/// let channel = ClientLayer.layer(channel); // give this to the generated client
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientLayer;

/// A client behind a [`ClientLayer`].
#[derive(Clone, Debug)]
pub struct Client<S>(S);

impl<S> Layer<S> for ClientLayer {
    type Service = Client<S>;

    fn layer(&self, inner: S) -> Client<S> {
        Client(inner)
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for Client<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        baggage::write(&Workflow::current(), request.headers_mut());
        self.0.call(request)
    }
}
