//! The server: the scheduler's own calls in `rpc`, YARN's REST API in `rest`, and its RPC in `yarn`.

mod access;
mod concurrency;
mod metrics;
mod rest;
mod rest_submission;
mod rest_views;
mod rpc;
mod summary;
mod yarn;

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use tenantry_access::{Ownership, Port, http};
use tenantry_hdfs::rpc::serve_beside_http;
use tenantry_service::journal::Journal;
use tenantry_service::{Stop, Token};
use tenantry_yarn::messages::MAX_MESSAGE_BYTES;
use tenantry_yarn::{ApiError, tenant_for_user};

pub use self::concurrency::Concurrency;
use crate::core::Handle;

type Answer<T> = Result<Json<T>, ApiError>;
type Shared = State<Arc<Server>>;

pub struct Server {
    pub core: Handle,
    pub journal: Journal,
    /// The one in the data folder, which gives a caller every right.
    pub token: Token,
    /// Shared with the node managers. Job tokens and MACs are derived from it.
    pub secret: Token,
    /// Whether YARN's client protocol is served to other hosts.
    pub allow_remote_yarn: bool,
    pub ownership: Ownership,
    pub concurrency: Concurrency,
}

impl Server {
    fn default_tenant(&self, user: &str) -> String {
        tenant_for_user(self.ownership.default_workflow(user))
    }

    pub async fn serve(self: Arc<Self>, port: Port, stop: Stop) -> anyhow::Result<()> {
        let only_leader = || from_fn_with_state(self.clone(), access::only_leader);
        let for_daemons =
            rpc::for_daemons().route_layer(only_leader()).merge(self.journal.routes_for_peers());
        let router = rpc::for_users()
            .merge(rest::routes())
            .layer(only_leader())
            .route("/metrics", get(metrics::page))
            .merge(self.journal.routes())
            .layer(from_fn_with_state(self.clone(), access::guard))
            .merge(for_daemons)
            .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES));
        stop.run_until_cancelled(self.journal.ready()).await;
        let yarn = serve_beside_http(Arc::new(yarn::Protocols::new(self.clone())));
        http::serve_with(port, router.with_state(self), |_| Ok(()), Some(yarn), stop).await
    }
}
