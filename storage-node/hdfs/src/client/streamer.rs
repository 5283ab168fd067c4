//! Writing one block, and carrying on with the nodes that are left when one fails.

use std::collections::VecDeque;

use crate::rpc::Connection;
use crate::transfer::{NodeError, Pipeline};
use crate::wire::{Block, LocatedBlock, NewStamp, Node, Stage, UpdatePipeline, WriteBlock};
use crate::{Result, Scheme, calls};

pub struct DataStreamer {
    target: Target,
    pipeline: Pipeline,
    /// The data of the packets that some node may lack.
    unacknowledged: VecDeque<Vec<u8>>,
}

struct Target {
    client: String,
    /// The block's length is what every node has.
    located: LocatedBlock,
    /// How much has been sent.
    length: u64,
    /// The nodes that have failed.
    dropped: Vec<Node>,
}

impl DataStreamer {
    pub fn create(client: &str, located: LocatedBlock) -> Result<Self, NodeError> {
        let target = Target { client: client.into(), located, length: 0, dropped: Vec::new() };
        let pipeline = target.open(Stage::Create, 0)?;
        Ok(Self { target, pipeline, unacknowledged: VecDeque::new() })
    }

    pub fn append(name_node: &mut Connection, client: &str, located: LocatedBlock) -> Result<Self> {
        let (client, length) = (client.into(), located.block.length());
        let mut target = Target { client, located, length, dropped: Vec::new() };
        let pipeline = target.take_over(name_node, Stage::Append)?;
        Ok(Self { target, pipeline, unacknowledged: VecDeque::new() })
    }

    pub fn length(&self) -> u64 {
        self.target.length
    }

    /// Returns an empty buffer.
    pub fn send(&mut self, name_node: &mut Connection, data: Vec<u8>) -> Result<Vec<u8>> {
        let outcome = send(&mut self.pipeline, self.target.length, &data);
        self.target.length += data.len() as u64;
        self.unacknowledged.push_back(data);
        outcome.or_else(|error| self.recover(name_node, error))?;
        Ok(self.forget_acknowledged())
    }

    pub fn drain(&mut self, name_node: &mut Connection) -> Result<()> {
        while let Err(error) = self.pipeline.drain() {
            self.recover(name_node, error)?;
        }
        self.forget_acknowledged();
        Ok(())
    }

    pub fn keep_alive(&mut self) {
        self.pipeline.keep_alive();
    }

    /// Also returns the nodes that have failed on the way.
    pub fn finish(mut self, name_node: &mut Connection) -> Result<(Block, Vec<Node>)> {
        self.drain(name_node)?;
        if let Err(error) = self.pipeline.finish(self.target.length) {
            self.target.drop_node(error)?;
            self.target.take_over(name_node, Stage::RecoverClose)?;
        }
        Ok((self.target.located.block, self.target.dropped))
    }

    fn forget_acknowledged(&mut self) -> Vec<u8> {
        let count = self.unacknowledged.len() - self.pipeline.in_flight();
        let mut spare = Vec::new();
        for data in self.unacknowledged.drain(..count) {
            *self.target.located.block.length.get_or_insert(0) += data.len() as u64;
            spare = data;
        }
        spare.clear();
        spare
    }

    fn recover(&mut self, name_node: &mut Connection, mut error: NodeError) -> Result<()> {
        loop {
            self.target.drop_node(error)?;
            self.pipeline = self.target.take_over(name_node, Stage::RecoverStream)?;
            let resend = |offset: u64, data: &Vec<u8>| {
                send(&mut self.pipeline, offset, data).map(|()| offset + data.len() as u64)
            };
            match self.unacknowledged.iter().try_fold(self.target.located.block.length(), resend) {
                Ok(_) => return Ok(()),
                Err(again) => error = again,
            }
        }
    }
}

fn send(pipeline: &mut Pipeline, offset: u64, data: &[u8]) -> Result<(), NodeError> {
    let sums: Vec<_> = Scheme::DEFAULT.sums(data).collect();
    pipeline.send(offset, sums.as_flattened(), data)
}

impl Target {
    fn open(&self, stage: Stage, new_stamp: u64) -> Result<Pipeline, NodeError> {
        Pipeline::open(WriteBlock {
            header: self.located.header(&self.client),
            downstream: self.located.nodes.clone(),
            stage: stage.into(),
            pipeline_size: self.located.nodes.len() as u32,
            acknowledged: self.located.block.length(),
            sent: self.length,
            new_stamp,
            checksums: Scheme::DEFAULT.into(),
        })
    }

    /// Fails if it was the last one.
    fn drop_node(&mut self, error: NodeError) -> Result<()> {
        let nodes = &mut self.located.nodes;
        let name = nodes.get(error.node).map(|node| node.address.name()).unwrap_or_default();
        if nodes.len() <= 1 || error.node >= nodes.len() {
            return Err(error.why.during(format_args!("cannot write to {name}")));
        }
        self.dropped.push(nodes.remove(error.node));
        Ok(())
    }

    /// Opens the block under a new stamp, which outdates the replicas of the nodes that are left out.
    fn take_over(&mut self, name_node: &mut Connection, mut stage: Stage) -> Result<Pipeline> {
        let (old, client) = (self.located.block.clone(), self.client.clone());
        loop {
            let request = NewStamp { block: old.clone(), client: client.clone() };
            let renewed = name_node.call(calls::NEW_STAMP, request)?.located;
            self.located.token = renewed.token;
            match self.open(stage, renewed.block.stamp) {
                Ok(pipeline) => {
                    self.located.block.stamp = renewed.block.stamp;
                    let nodes = self.located.nodes.iter().map(|it| it.address.clone()).collect();
                    let new = self.located.block.clone();
                    name_node
                        .call(calls::UPDATE_PIPELINE, UpdatePipeline { client, old, new, nodes })?;
                    return Ok(pipeline);
                }
                Err(error) => self.drop_node(error)?,
            }
            if stage == Stage::Append {
                stage = Stage::RecoverAppend;
            }
        }
    }
}
