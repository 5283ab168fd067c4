//! The store's own calls. They are gRPC, at the same ports as Hadoop's RPC.

use axum::http::request::Parts;
use tenantry_access::{Caller, Right, http};
use tenantry_rpc::Client;

use crate::wire::*;
use crate::{Key, Result};

tenantry_rpc::methods! { protobuf, 256 << 10;
    /// Starts a data node's session.
    REGISTER = "/tenantry.v1.NameNode/Register": Register => Registered,
    /// A data node's heartbeat.
    HEARTBEAT = "/tenantry.v1.NameNode/Heartbeat": Heartbeat => HeartbeatResponse,
    /// Moves the blocks off some data nodes, or lets them serve again.
    DECOMMISSION = "/tenantry.v1.NameNode/Decommission": Decommission => Nodes,
    /// The first step of a block's recovery.
    INIT_RECOVERY = "/tenantry.v1.DataNode/InitRecovery": Recover => Replica,
    /// The second step of a block's recovery.
    UPDATE_REPLICA = "/tenantry.v1.DataNode/UpdateReplica": Recover => (),
}

tenantry_rpc::methods! { protobuf, 0;
    /// Any reader may ask, and a standby answers too.
    HA_STATUS = "/tenantry.v1.NameNode/GetHaStatus": () => HaStatus,
}

/// The client with which one of the store's daemons calls another, at `HOST:PORT`.
pub fn daemon_client(address: &str, key: &Key) -> Client {
    Client::new(address, Some(hex::encode(key.own_proof())))
}

/// The caller, if it has the `right`.
pub fn admit(head: &Parts, key: &Key, right: Right) -> Result<Caller> {
    let proof = http::bearer(&head.headers).map(|text| hex::decode(text).unwrap_or_default());
    let caller = key.identify(http::peer(head)?, proof)?;
    Ok(caller.require(right).map(|()| caller)?)
}
