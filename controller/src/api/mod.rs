//! gRPC, JSON, metrics and the dashboard, all on one TCP port and on one Unix socket.

mod access;
mod agent_stream;
mod dashboard;
mod grpc;
mod health;
mod json;

use std::time::Duration;

use axum::middleware::from_fn_with_state;
use tenantry_access::{Port, http};
use tenantry_api::v1::controller_server::ControllerServer;
use tenantry_api::v1::fleet_server::FleetServer;
use tenantry_api::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tenantry_service::journal::Journal;
use tenantry_service::{Stop, Token};
use tokio::net::UnixListener;
use tokio::time::sleep;
use tonic::service::Routes;
use tonic_health::server::HealthReporter;

use self::access::{Guard, LocalUser};
use crate::core::Handle;
use crate::masters::Masters;
use crate::queries::Queries;

/// The largest request other than an agent's report: a limits file of 1 MiB, escaped.
const MAX_REQUEST_BYTES: usize = 2 << 20;
/// How long calls under way get to finish.
const DRAIN: Duration = Duration::from_secs(1);
const CHECK_HEALTH_EVERY: Duration = Duration::from_millis(250);

/// Implements every service by asking the core.
#[derive(Clone)]
pub struct Api {
    pub core: Handle,
    pub queries: Queries,
    pub journal: Journal,
    pub masters: Masters,
    pub stop: Stop,
}

impl Api {
    pub async fn serve(self, tcp: Port, unix: UnixListener, token: Token) -> anyhow::Result<()> {
        let (journal, stop) = (self.journal.clone(), self.stop.clone());
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let pages = json::router(self.clone()).merge(dashboard::router()).merge(journal.routes());
        let for_probes = health::router(self.core.clone());
        let router = Routes::from(pages)
            .add_service(
                ControllerServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
            )
            .add_service(FleetServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .into_axum_router()
            .layer(from_fn_with_state(Guard { token, journal: journal.clone() }, access::guard))
            .merge(journal.routes_for_peers())
            .merge(for_probes);

        let on_tcp = http::serve(tcp, router.clone(), stop.clone());
        let on_unix = axum::serve(unix, router.into_make_service_with_connect_info::<LocalUser>())
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        let served = async { tokio::try_join!(on_tcp, async { Ok(on_unix.await?) }) };
        let deadline = async {
            stop.run_until_cancelled(report_health(&journal, health)).await;
            sleep(DRAIN).await;
        };
        stop.run_until_cancelled(journal.ready()).await;
        tokio::select! {
            biased;
            () = deadline => Ok(()),
            served = served => served.map(drop),
        }
    }
}

/// So that a load balancer sends calls to the leader.
async fn report_health(journal: &Journal, health: HealthReporter) {
    let mut was_leading = None;
    loop {
        let is_leading = journal.require_lead().is_ok();
        match was_leading.replace(is_leading) {
            Some(before) if before == is_leading => {}
            _ if is_leading => health.set_serving::<ControllerServer<Api>>().await,
            _ => health.set_not_serving::<ControllerServer<Api>>().await,
        }
        sleep(CHECK_HEALTH_EVERY).await;
    }
}
