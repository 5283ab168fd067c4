//! Where tasks report to their master.

use std::future::ready;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tenantry_access::{Port, http};
use tenantry_service::Stop;
use tenantry_yarn::messages::host_of;
use tenantry_yarn::{ApiError, ContainerEnv, JobToken};

use super::tracker::Tracker;
use crate::protocol::{REPORT, Report};

/// Listens where its node does, until the process ends, and returns the address.
pub fn start(
    env: &ContainerEnv,
    tracker: Arc<Mutex<Tracker>>,
    wake: SyncSender<()>,
) -> Result<String> {
    let listener = TcpListener::bind((host_of(&env.node), 0))
        .context("the master cannot listen at its node's address")?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let on_report = move |_, (), report: Report| {
        let has_ended = report.outcome.is_some();
        let reply = tracker.lock().on_report(report);
        has_ended.then(|| wake.try_send(()));
        ready(reply.ok_or_else(|| ApiError::gone("this attempt is no longer needed")))
    };
    let router = REPORT.route(|token: &JobToken, head| Ok(token.check(&head.headers)?), on_report);
    let router = router.with_state(env.job_token.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let port = {
        let _context = runtime.enter();
        Port::from_listener(tokio::net::TcpListener::from_std(listener)?)
    };
    std::thread::spawn(move || runtime.block_on(http::serve(port, router, Stop::new())));
    Ok(address.to_string())
}
