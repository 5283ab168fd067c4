//! A request's way through three daemons. Its size is the name of the service whose health it asks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{self, State};
use axum::routing::post;
use tenantry_meter::{
    Client, ClientLayer, Listener, Queue, ServerLayer, Wire, Within, Workflow, spawn_blocking,
};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::Layer;

use super::Direct;
use crate::work_for;

type Next = HealthClient<Client<Channel>>;
type Entry = (u64, oneshot::Sender<()>);

fn next(address: &'static str) -> Next {
    HealthClient::new(ClientLayer.layer(Channel::from_static(address).connect_lazy()))
}

async fn listen(port: u16) -> Result<Listener> {
    Ok(TcpListener::bind(("127.0.0.1", port)).await?.into())
}

pub async fn front() -> Result<()> {
    let pass_on = async |State(mut next): State<Next>,
                         extract::Path(service),
                         _upload: axum::body::Bytes| {
        next.check(HealthCheckRequest { service }).await.map(drop).map_err(|why| why.to_string())
    };
    let app = axum::Router::new().route("/{size}", post(pass_on)).layer(ServerLayer::new());
    let app =
        app.layer(extract::DefaultBodyLimit::disable()).with_state(next("http://127.0.0.1:7002"));
    Ok(axum::serve(listen(7001).await?, app.into_make_service_with_connect_info::<Wire>()).await?)
}

pub async fn middle() -> Result<()> {
    serve(7002, Hop::Middle(next("http://127.0.0.1:7003"))).await
}

pub async fn back(file: &Path) -> Result<()> {
    let (queue, file) = (Arc::new(Queue::new("test.journal", 100)), Arc::new(Direct::open(file)?));
    tokio::try_join!(serve(7003, Hop::Back(queue.clone())), commit(&queue, file)).map(drop)
}

/// Writes a mebibyte for each unit of size, and computes for 400 ms, for two entries at a time.
async fn commit(queue: &Queue<Entry>, file: Arc<Direct>) -> Result<()> {
    loop {
        let (mut parts, mut waiters) = (Vec::new(), Vec::new());
        for _ in 0..2 {
            let take = |(size, done)| spawn_blocking(move || (Workflow::current(), size, done));
            let (workflow, size, done) = queue.pop().await.context("closed")?.serve(take).await?;
            parts.push((workflow, size));
            waiters.push(done);
        }
        let (blocks, file) = (16 * parts.iter().map(|(_, size)| size).sum::<u64>(), file.clone());
        let write = move || {
            work_for(Duration::from_millis(400));
            (0..blocks).try_for_each(|block| file.write(block))
        };
        async { spawn_blocking(write).await }.within(Workflow::batch(parts)).await??;
        waiters.into_iter().for_each(|done| _ = done.send(()));
    }
}

async fn serve(port: u16, hop: Hop) -> Result<()> {
    let server = Server::builder().layer(ServerLayer::new());
    Ok(server.serve_with_incoming(HealthServer::new(hop), listen(port).await?).await?)
}

enum Hop {
    Middle(Next),
    Back(Arc<Queue<Entry>>),
}

#[tonic::async_trait]
impl Health for Hop {
    type WatchStream = tonic::codegen::BoxStream<HealthCheckResponse>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        let queue = match self {
            Self::Middle(next) => return next.clone().check(request.into_inner()).await,
            Self::Back(queue) => queue,
        };
        let size =
            request.get_ref().service.parse().map_err(|_| Status::invalid_argument("size"))?;
        let (done, committed) = oneshot::channel();
        queue.push((size, done)).map_err(|why| Status::unavailable(why.to_string()))?;
        committed.await.map_err(|why| Status::unavailable(why.to_string()))?;
        Ok(HealthCheckResponse::default().into())
    }

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::unimplemented("only checks are relayed"))
    }
}
