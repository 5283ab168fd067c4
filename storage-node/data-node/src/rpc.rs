//! The data node's RPC port: readers ask how long an open block is, and the name node recovers one.

use std::sync::Arc;

use axum::Router;
use axum::http::request::Parts;
use tenantry_access::{Caller, Peer, Right};
use tenantry_hdfs::control::{INIT_RECOVERY, UPDATE_REPLICA, admit};
use tenantry_hdfs::rpc::{Call, Handshake, Service};
use tenantry_hdfs::wire::{Count, OnBlock, Recover, Replica};
use tenantry_hdfs::{Kind, Result, calls, system};
use tenantry_meter::{Within, spawn_blocking};

use crate::Node;

pub struct Methods(pub Arc<Node>);

/// Hadoop's client gives a block's name for the user's here, so its calls stay the node's own work.
impl Service for Methods {
    type Session = Caller;

    fn identify(&self, peer: &Peer, proof: Option<Vec<u8>>) -> Result<Caller> {
        self.0.key.identify(peer, proof)
    }

    async fn open_session(&self, handshake: Handshake) -> Result<Caller> {
        Ok(handshake.caller)
    }

    async fn admit(&self, caller: &Caller, _: &Call) -> Result<()> {
        Ok(caller.require(Right::Read)?)
    }

    async fn handle(&self, _: &Caller, call: &Call) -> Result<Vec<u8>> {
        if call.method != calls::VISIBLE_LENGTH.name {
            return Err(call.unsupported());
        }
        let node = self.0.clone();
        call.answer(async |OnBlock { block, .. }| {
            Ok(Count { count: blocking(move || node.volume.visible_length(&block)).await? })
        })
        .await
    }
}

/// The name node's calls.
pub fn control(node: Arc<Node>) -> Router {
    let name_node = |node: &Arc<Node>, head: &Parts| Ok(admit(head, &node.key, Right::Serve)?);
    INIT_RECOVERY
        .route(name_node, init_recovery)
        .merge(UPDATE_REPLICA.route(name_node, update_replica))
        .with_state(node)
}

async fn init_recovery(node: Arc<Node>, _: Caller, request: Recover) -> Result<Replica> {
    node.key.admit(&request.proof)?;
    let init = move || Ok(node.volume.init_recovery(request.block.id, request.new_stamp));
    blocking(init).within(system("recovery")).await
}

async fn update_replica(node: Arc<Node>, _: Caller, request: Recover) -> Result<()> {
    node.key.admit(&request.proof)?;
    let update = move || {
        let change = node.volume.update_replica(&request.block, request.new_stamp)?;
        node.volume.reports.await_ack(change);
        Ok(())
    };
    blocking(update).within(system("recovery")).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.map_err(|why| Kind::Io.because(why))?
}
