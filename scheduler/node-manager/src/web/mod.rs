//! The node's routes, which need a job token: the shuffle, spill throttling, and logs. Java's own
//! protocols are on the same port, in `container_management` and `map_output`.

mod body;
mod container_management;
mod map_output;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::routing::get;
use serde::Deserialize;
use tenantry_access::{Port, http};
use tenantry_hdfs::rpc::serve_beside_http;
use tenantry_meter::{ControlPoint, Wire, Within};
use tenantry_rpc::Status;
use tenantry_service::Stop;
use tenantry_yarn::{ApiError, ApplicationId, JobToken, Name, calls};

use self::body::{Piece, stream};
use self::container_management::ContainerManagement;
use crate::Node;
use crate::applications::Application;

/// The most that is passed at once, which bounds a workflow's debt at a control point.
const MAX_PART_BYTES: u64 = 4 << 20;

type Shared = State<Arc<Node>>;

pub async fn serve(port: Port, node: Arc<Node>, stop: Stop) -> anyhow::Result<()> {
    let yarn = serve_beside_http(Arc::new(ContainerManagement(node.clone())));
    let router = Router::new()
        .route("/mapOutput", get(map_output::serve))
        .route("/v1/shuffle/{application}/{name}", get(shuffle))
        .route("/v1/logs/{application}/{name}", get(read_log))
        .merge(calls::SPILL.route(job_and_wire, spill))
        .merge(calls::LOCAL_SHUFFLE.route(job_and_wire, local_shuffle))
        .merge(calls::LIST_LOGS.route(job_and_wire, list_logs))
        .with_state(node);
    http::serve_with(port, router, |stream| Wire::of(stream).map(ConnectInfo), Some(yarn), stop)
        .await
}

impl Node {
    fn check_job_token(&self, id: ApplicationId, headers: &HeaderMap) -> Result<(), ApiError> {
        JobToken::derive(&self.secret, id).check(headers)
    }

    fn application(&self, id: ApplicationId) -> Result<Arc<Application>, ApiError> {
        self.apps.get(id).ok_or_else(|| ApiError::not_found(format!("nothing of {id} is here")))
    }

    /// Waits at the control `point`, and charges the caller's connection to its workflow.
    async fn admit(
        &self,
        id: ApplicationId,
        wire: &Wire,
        point: ControlPoint,
        bytes: u64,
    ) -> Result<Arc<Application>, ApiError> {
        let app = self.application(id)?;
        wire.tag(app.workflow.clone());
        point
            .pass(at_most_a_part(bytes)?)
            .within(app.workflow.clone())
            .await
            .map_err(ApiError::busy)?;
        Ok(app)
    }
}

fn at_most_a_part(bytes: u64) -> Result<u64, ApiError> {
    (bytes <= MAX_PART_BYTES)
        .then_some(bytes)
        .ok_or_else(|| ApiError::invalid("ask for 4 MiB at most"))
}

#[derive(Clone, Copy, Deserialize)]
struct Part {
    offset: u64,
    length: u64,
}

impl Part {
    fn of(self, file: std::fs::File) -> Piece {
        Piece { header: Vec::new(), file, offset: self.offset, length: self.length }
    }
}

async fn shuffle(
    State(node): Shared,
    ConnectInfo(wire): ConnectInfo<Wire>,
    Path((id, name)): Path<(ApplicationId, Name)>,
    Query(part): Query<Part>,
    headers: HeaderMap,
) -> Result<Body, ApiError> {
    node.check_job_token(id, &headers)?;
    let app = node.admit(id, &wire, node.shuffle, part.length).await?;
    let file = app.open_shared(name.as_str().as_ref());
    let file = file.map_err(|why| ApiError::not_found(format!("cannot read {name}: {why}")))?;
    Ok(app.workflow.scope(|| stream(vec![part.of(file)], None)))
}

/// The application whose job token a call bears, and the call's connection.
fn job_and_wire(node: &Arc<Node>, head: &Parts) -> Result<(ApplicationId, Wire), Status> {
    let unmetered = || Status::internal("the connection is not metered");
    let ConnectInfo(wire) = head.extensions.get().cloned().ok_or_else(unmetered)?;
    Ok((JobToken::verify(&node.secret, &head.headers)?, wire))
}

/// A task writes its own spills, in its own cgroup. It only waits here for tokens.
async fn spill(
    node: Arc<Node>,
    (id, wire): (ApplicationId, Wire),
    bytes: u64,
) -> Result<(), ApiError> {
    node.admit(id, &wire, node.spills, bytes).await.map(drop)
}

/// Likewise it reads the large outputs of this node's maps itself.
async fn local_shuffle(
    node: Arc<Node>,
    (id, wire): (ApplicationId, Wire),
    bytes: u64,
) -> Result<(), ApiError> {
    node.admit(id, &wire, node.shuffle, bytes).await.map(drop)
}

async fn list_logs(
    node: Arc<Node>,
    (id, _): (ApplicationId, Wire),
    (): (),
) -> Result<Vec<(String, u64)>, ApiError> {
    tokio::task::spawn_blocking(move || node.logs.list(id)).await.map_err(ApiError::busy)
}

async fn read_log(
    State(node): Shared,
    Path((id, name)): Path<(ApplicationId, String)>,
    Query(part): Query<Part>,
    headers: HeaderMap,
) -> Result<Body, ApiError> {
    node.check_job_token(id, &headers)?;
    at_most_a_part(part.length)?;
    Ok(stream(vec![part.of(node.logs.read(id, &name).map_err(ApiError::not_found)?)], None))
}
