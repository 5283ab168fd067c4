//! Where tasks report to their master.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use anyhow::{Context, Result};
use axum::extract::{FromRequest, Request};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use tenantry_access::{Port, http};
use tenantry_service::Stop;
use tenantry_yarn::messages::host_of;
use tenantry_yarn::{ApiError, ContainerEnv};

use super::tracker::Tracker;
use crate::protocol::Report;

/// Listens where its node does, until the process ends, and returns the address.
pub fn start(
    env: &ContainerEnv,
    tracker: Arc<Mutex<Tracker>>,
    wake: SyncSender<()>,
) -> Result<String> {
    let listener = TcpListener::bind((host_of(&env.node), 0))
        .context("the master cannot listen at its node's address")?;
    listener.set_nonblocking(true)?;
    let (address, job_token): (SocketAddr, _) = (listener.local_addr()?, env.job_token.clone());
    let on_report = async move |request: Request| {
        job_token.check(request.headers())?;
        let Json(report) =
            Json::<Report>::from_request(request, &()).await.map_err(ApiError::invalid)?;
        let has_ended = report.outcome.is_some();
        let reply = tracker.lock().on_report(report);
        has_ended.then(|| wake.try_send(()));
        reply.map(Json).ok_or_else(|| ApiError::gone("this attempt is no longer needed"))
    };
    let router = Router::new().route("/v1/reports", post(on_report));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let port = {
        let _context = runtime.enter();
        Port::from_listener(tokio::net::TcpListener::from_std(listener)?)
    };
    std::thread::spawn(move || runtime.block_on(http::serve(port, router, Stop::new())));
    Ok(address.to_string())
}
