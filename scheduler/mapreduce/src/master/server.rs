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
use tenantry_yarn::{Refusal, Surroundings};

use super::tracker::Tracker;
use crate::protocol::Report;

/// Listens where its node does, until the process ends, and returns the address.
pub fn start(
    here: &Surroundings,
    tracker: Arc<Mutex<Tracker>>,
    wake: SyncSender<()>,
) -> Result<String> {
    let listener = TcpListener::bind((host_of(&here.node), 0))
        .context("the master cannot listen at its node's address")?;
    listener.set_nonblocking(true)?;
    let (address, pass): (SocketAddr, _) = (listener.local_addr()?, here.pass.clone());
    let hear = async move |request: Request| {
        pass.check(request.headers())?;
        let Json(report) =
            Json::<Report>::from_request(request, &()).await.map_err(Refusal::invalid)?;
        let has_ended = report.outcome.is_some();
        let reply = tracker.lock().hear(report);
        has_ended.then(|| wake.try_send(()));
        reply.map(Json).ok_or_else(|| Refusal::dismissed("this attempt is no longer needed"))
    };
    let router = Router::new().route("/v1/reports", post(hear));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let port = {
        let _context = runtime.enter();
        Port::from_listener(tokio::net::TcpListener::from_std(listener)?)
    };
    std::thread::spawn(move || runtime.block_on(http::serve(port, router, Stop::new())));
    Ok(address.to_string())
}
