//! gRPC, JSON, metrics and the dashboard, all on one TCP port and on one Unix socket.

mod access;
mod dashboard;
mod exchange;
mod grpc;
mod json;

use std::os::fd::AsRawFd;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use axum::serve::ListenerExt;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tenantry_api::v1::controller_server::ControllerServer;
use tenantry_api::v1::fleet_server::FleetServer;
use tenantry_api::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tenantry_service::{Stop, Token};
use tokio::net::{TcpListener, UnixListener};
use tonic::service::Routes;

use self::access::{Peer, TcpPeer};
use crate::core::Handle;
use crate::masters::Masters;

/// The largest request other than an agent's report.
const MAX_REQUEST_BYTES: usize = 320 << 10;
const MAX_TCP_CONNECTIONS: u64 = 16_384;
/// How long calls under way get to finish.
const DRAIN: Duration = Duration::from_secs(1);

/// Implements every service by asking the core.
#[derive(Clone)]
struct Api {
    core: Handle,
    masters: Masters,
    stop: Stop,
}

pub async fn serve(
    tcp: TcpListener,
    unix: UnixListener,
    token: Token,
    core: Handle,
    masters: Masters,
    stop: Stop,
) -> anyhow::Result<()> {
    let api = Api { core, masters, stop: stop.clone() };
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<ControllerServer<Api>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let router = Routes::from(json::router(api.clone()).merge(dashboard::router()))
        .add_service(
            ControllerServer::new(api.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(FleetServer::new(api).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .into_axum_router();

    let guarded_tcp =
        router.clone().layer(from_fn_with_state(token.clone(), access::guard::<TcpPeer>));
    let guarded_unix = router.layer(from_fn_with_state(token, access::guard::<Peer>));
    let ceiling = descriptors_for_tcp();
    let tcp = tcp.tap_io(move |stream| {
        stream.set_nodelay(true).ok();
        // The kernel gives out the lowest free number, so a high one means that few are left.
        if stream.as_raw_fd() as u64 >= ceiling {
            shutdown(stream, Shutdown::Both).ok();
        }
    });
    let on_tcp = axum::serve(tcp, guarded_tcp.into_make_service_with_connect_info::<TcpPeer>())
        .with_graceful_shutdown(stop.clone().cancelled_owned());
    let on_unix = axum::serve(unix, guarded_unix.into_make_service_with_connect_info::<Peer>())
        .with_graceful_shutdown(stop.clone().cancelled_owned());
    let deadline = async {
        stop.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        served = async { tokio::try_join!(on_tcp, on_unix) } => Ok(served.map(drop)?),
        () = deadline => Ok(()),
    }
}

/// Takes all the descriptors that this process may have. Anybody can connect over TCP, so some are
/// kept from it, for root on the socket and for the files.
fn descriptors_for_tcp() -> u64 {
    let allowed = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: allowed, maximum: allowed }).ok();
    let current = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_TCP_CONNECTIONS.min(current / 8 * 7)
}
