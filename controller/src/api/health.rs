//! `/healthz`, for a kubelet's probes. They carry no credential, so it needs none and tells no more
//! than whether the core answers. A standby's does too.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::Mutex;

use crate::core::{Event, Handle};

pub fn router(core: Handle) -> Router {
    // One at a time, so that anonymous callers cannot fill the core's queue.
    Router::new().route("/healthz", get(check)).with_state(Arc::new(Mutex::new(core)))
}

async fn check(State(core): State<Arc<Mutex<Handle>>>) -> (StatusCode, &'static str) {
    match core.lock().await.ask(Event::Ping).await {
        Ok(()) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the controller is stopping\n"),
    }
}
