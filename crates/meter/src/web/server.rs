//! The serving side.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use tower::{Layer, Service, ServiceExt};

use super::{Body, baggage};
use crate::{ControlPoint, Wire, Within, Workflow};

type Identify = dyn Fn(&Parts) -> Result<Workflow, String> + Send + Sync;

/// Serves each request of an axum or tonic server in its workflow, bodies included, and records
/// its latency up to the head of the reply.
///
/// A request that names no workflow is the server's own work. One that names an impossible one
/// gets 400 or `INVALID_ARGUMENT`.
///
/// ```
/// use tenantry_meter::{ControlPoint, ServerLayer};
///
/// let meter = ServerLayer::new().throttled_at(ControlPoint::operations("shop.request"));
/// let app: axum::Router = axum::Router::new().layer(meter.clone());
/// let grpc = tonic::transport::Server::builder().layer(meter);
/// ```
#[derive(Clone)]
pub struct ServerLayer {
    identify: Arc<Identify>,
    point: Option<ControlPoint>,
}

/// A service behind a [`ServerLayer`].
#[derive(Clone)]
pub struct Server<S> {
    inner: S,
    layer: ServerLayer,
}

impl ServerLayer {
    /// Takes each request's workflow from its [`baggage`].
    pub fn new() -> Self {
        Self::identifying(|head| baggage::read(&head.headers))
    }

    /// Asks `identify` for each request's workflow. Baggage says whatever a client likes, so a
    /// server with clients that it does not trust should go by who has logged in.
    pub fn identifying<E: Display>(
        identify: impl Fn(&Parts) -> Result<Workflow, E> + Send + Sync + 'static,
    ) -> Self {
        let identify = move |head: &Parts| identify(head).map_err(|why| why.to_string());
        Self { identify: Arc::new(identify), point: None }
    }

    /// Makes each request pass `point` first, as 1. One that is refused there gets 429 or
    /// `RESOURCE_EXHAUSTED`.
    pub fn throttled_at(self, point: ControlPoint) -> Self {
        Self { point: Some(point), ..self }
    }
}

impl Default for ServerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Server<S> {
        Server { inner, layer: self.clone() }
    }
}

impl<S, In, Out> Service<Request<In>> for Server<S>
where
    S: Service<Request<Body<In>>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
{
    type Response = Response<Body<Out>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    /// The inner service is asked later, so that a throttled request holds no place there.
    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let (inner, point) = (self.inner.clone(), self.layer.point);
        let identified = (self.layer.identify)(&head);
        let workflow = identified.clone().unwrap_or_default();
        let serve = async move {
            let _stopwatch = match identified {
                Ok(workflow) => Stopwatch(workflow, Instant::now()),
                Err(why) => return Ok(error_response(&head, StatusCode::BAD_REQUEST, &why)),
            };
            let wire = wire_of(&head);
            let body = Body::new(body, wire.clone(), Wire::received);
            if let Some(point) = point
                && let Err(why) = point.pass(1).await
            {
                return Ok(error_response(&head, StatusCode::TOO_MANY_REQUESTS, &why.to_string()));
            }
            let reply = inner.oneshot(Request::from_parts(head, body)).await?;
            Ok(reply.map(|body| Body::new(body, wire, Wire::sent)))
        };
        Box::pin(serve.within(workflow))
    }
}

/// A request whose client gives up has taken at least that long, so it counts too.
struct Stopwatch(Workflow, Instant);

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.0.record_latency(self.1.elapsed());
    }
}

fn wire_of(head: &Parts) -> Option<Wire> {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::ConnectInfo::<Wire>(wire)) = head.extensions.get() {
        return Some(wire.clone());
    }
    head.extensions.get().cloned()
}

fn error_response<B>(request: &Parts, status: StatusCode, why: &str) -> Response<Body<B>> {
    const GRPC: &str = "application/grpc";
    let is_throttled = status == StatusCode::TOO_MANY_REQUESTS;
    let kind = request.headers.get(CONTENT_TYPE);
    let reply = if kind.is_some_and(|kind| kind.as_bytes().starts_with(GRPC.as_bytes())) {
        let message = utf8_percent_encode(&why.replace('%', "%25"), CONTROLS).to_string();
        let head = Response::builder().header(CONTENT_TYPE, GRPC).header("grpc-message", message);
        head.header("grpc-status", if is_throttled { 8 } else { 3 }).body(Body::with_message(None))
    } else {
        let head =
            Response::builder().status(status).header(CONTENT_TYPE, "text/plain; charset=utf-8");
        let head = if is_throttled { head.header(RETRY_AFTER, 1) } else { head };
        head.body(Body::with_message(Some(format!("{why}\n").into())))
    };
    reply.expect("the headers are constant or escaped")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::routing::any;

    use super::*;
    use crate::throttle::tests::limited;

    async fn ask(layer: ServerLayer, headers: &[(&str, &str)]) -> (Response<()>, String) {
        let name = async || Workflow::current().name().unwrap_or("nobody").to_owned();
        let app = axum::Router::new().route("/", any(name)).layer(layer);
        let request = headers.iter().fold(Request::get("/"), |head, (k, v)| head.header(*k, *v));
        let reply = app.oneshot(request.body(String::new()).unwrap()).await.unwrap();
        let (head, body) = reply.into_parts();
        let text = axum::body::to_bytes(body, 1000).await.unwrap();
        (Response::from_parts(head, ()), String::from_utf8(text.into()).unwrap())
    }

    #[tokio::test]
    async fn a_handler_runs_in_the_workflow_of_the_baggage_and_a_bad_one_is_refused() {
        assert_eq!(ask(ServerLayer::new(), &[("baggage", "tenantry.workflow=etl")]).await.1, "etl");
        assert_eq!(ask(ServerLayer::new(), &[]).await.1, "nobody");
        let (head, text) = ask(ServerLayer::new(), &[("baggage", "tenantry.workflow=a%20b")]).await;
        assert!(head.status() == 400 && text.contains("not ' '"), "{text}");
    }

    #[tokio::test]
    async fn an_error_is_returned_in_the_protocol_of_the_request() {
        let workflow = limited("test.layer", 1.0, 0.0);
        let point = ControlPoint::operations("test.layer").max_delay(Duration::ZERO);
        workflow.scope(|| point.charge(1_000_000));
        let layer = ServerLayer::identifying(move |_| anyhow::Ok(workflow.clone()));
        let layer = layer.throttled_at(point);
        assert_eq!(ask(layer.clone(), &[]).await.0.status(), 429);
        let (head, _) = ask(layer, &[("content-type", "application/grpc+proto")]).await;
        let status = tonic::Status::from_header_map(head.headers()).unwrap();
        assert_eq!(status.code(), tonic::Code::ResourceExhausted);
        assert!(status.message().contains("over its limit"));
    }
}
