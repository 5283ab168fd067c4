//! The data node's RPC port: readers ask how long an open block is, and the name node recovers one.

use std::net::IpAddr;
use std::sync::Arc;

use prost::Message;
use tenantry_access::{Caller, Right};
use tenantry_hdfs::rpc::{Call, Service};
use tenantry_hdfs::wire::{Count, OnBlock, Recover};
use tenantry_hdfs::{Key, Kind, Result, calls, system};
use tenantry_meter::{Workflow, spawn_blocking};

use crate::Node;

pub struct Methods(pub Arc<Node>);

impl Service for Methods {
    type Session = Caller;

    fn key(&self) -> &Key {
        &self.0.key
    }

    async fn open_session(&self, _: String, caller: Caller, _: IpAddr) -> Result<Caller> {
        Ok(caller)
    }

    async fn admit(&self, caller: &Caller, call: &Call) -> Result<()> {
        let is_query = call.method == calls::VISIBLE_LENGTH.name;
        Ok(caller.require(if is_query { Right::Read } else { Right::Serve })?)
    }

    /// Hadoop's client gives a block's name for the user's here, so its calls stay the node's own.
    fn workflow(&self, _: &Caller, call: &Call) -> Workflow {
        if call.method == calls::VISIBLE_LENGTH.name {
            Workflow::default()
        } else {
            system("recovery")
        }
    }

    async fn handle(&self, _: &Caller, call: &Call) -> Result<Vec<u8>> {
        let (node, method, body) = (self.0.clone(), call.method.clone(), call.body.clone());
        spawn_blocking(move || handle(&node, &method, &body))
            .await
            .map_err(|why| Kind::Io.because(why))?
    }
}

fn handle(node: &Node, method: &str, body: &[u8]) -> Result<Vec<u8>> {
    let recover = || -> Result<Recover> {
        let request = Recover::decode(body)?;
        node.key.admit(&request.proof).map(|()| request)
    };
    if method == calls::VISIBLE_LENGTH.name {
        Ok(Count { count: node.volume.visible_length(&OnBlock::decode(body)?.block)? }
            .encode_to_vec())
    } else if method == calls::INIT_RECOVERY.name {
        recover().map(|request| {
            node.volume.init_recovery(request.block.id, request.new_stamp).encode_to_vec()
        })
    } else if method == calls::UPDATE_REPLICA.name {
        let Recover { block, new_stamp, .. } = recover()?;
        node.volume.reports.await_ack(node.volume.update_replica(&block, new_stamp)?);
        Ok(Vec::new())
    } else {
        Err(Kind::NoSuchMethod.because(format!("{method} is not supported")))
    }
}
