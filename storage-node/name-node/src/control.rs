//! The store's own calls at the name node: those of data nodes, and of our commands.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::http::request::Parts;
use tenantry_access::{Caller as Credential, Right, http};
use tenantry_hdfs::control::{DECOMMISSION, HA_STATUS, HEARTBEAT, REGISTER, admit};
use tenantry_hdfs::wire::{Decommission, HaStatus, Nodes};
use tenantry_hdfs::{Result, system};
use tenantry_meter::Within;
use tenantry_rpc::{Status, denied};

use crate::caller::Caller;
use crate::namesystem::Namesystem;
use crate::server::{Qos, Server};

pub fn routes(server: Arc<Server>, http_port: u16) -> Router {
    let reader = |server: &Arc<Server>, head: &Parts| Ok(admit(head, &server.key, Right::Read)?);
    let ha_status = move |server: Arc<Server>, _, ()| async move {
        Result::<_>::Ok(HaStatus {
            is_leader: server.require_lead().is_ok(),
            http_port: http_port.into(),
        })
    };
    REGISTER
        .route(data_node, |server, ip, request| report(server, move |it| it.register(request, ip)))
        .merge(
            HEARTBEAT
                .route(data_node, |server, _, request| report(server, |it| it.report(request))),
        )
        .merge(HA_STATUS.route(reader, ha_status))
        .merge(DECOMMISSION.route(operator, decommission))
        .with_state(server)
}

async fn report<T: Send + 'static>(
    server: Arc<Server>,
    change: impl FnOnce(&mut Namesystem) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (workflow, began) = (system("heartbeats"), Instant::now());
    let outcome = server.write(Qos::Reports, change).within(workflow.clone()).await;
    workflow.record_latency(began.elapsed());
    outcome
}

fn data_node(server: &Arc<Server>, head: &Parts) -> Result<IpAddr, Status> {
    admit(head, &server.key, Right::Serve)?;
    Ok(http::peer(head).map_err(denied)?.ip)
}

fn operator(server: &Arc<Server>, head: &Parts) -> Result<(Credential, IpAddr), Status> {
    Ok((admit(head, &server.key, Right::Operate)?, http::peer(head).map_err(denied)?.ip))
}

async fn decommission(
    server: Arc<Server>,
    (credential, ip): (Credential, IpAddr),
    request: Decommission,
) -> Result<Nodes> {
    credential.act_as(&request.user)?;
    server.require_lead()?;
    let caller = Caller { user: server.users.find(&request.user).await?, ip, credential };
    let workflow = caller.user.workflow.clone();
    server.write(Qos::Client, move |it| it.decommission(&caller, request)).within(workflow).await
}
