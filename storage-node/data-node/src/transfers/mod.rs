//! The data transfer port. Each operation runs in the workflow that its token names.

mod receive;
mod send;

use std::sync::Arc;
use std::time::Duration;

use tenantry_access::{Caller, Peer, Port, Right, Stream};
use tenantry_hdfs::transfer::{Link, Operation, read_message, write_message};
use tenantry_hdfs::wire::{Grant, Nothing, OpResponse};
use tenantry_hdfs::{Exception, Kind, Result};
use tenantry_meter::{ControlPoint, Workflow};

pub use self::send::copy;
use crate::Node;

/// For the next operation. Clients keep a connection for a few seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client in the middle of one: as long as a writer's lease can last.
const TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// A control point that delays and never fails: a transfer has no way to say "later".
pub struct Throttler(ControlPoint);

impl Throttler {
    /// A client waits a minute for a packet's ack, which may be delayed at each of three nodes.
    const MAX_DELAY: Duration = Duration::from_secs(15);

    pub fn new(name: &'static str) -> Self {
        Self(ControlPoint::bytes(name).max_delay(Self::MAX_DELAY))
    }

    /// Past the longest delay the bytes go through, as a debt.
    pub fn throttle(&self, bytes: u64) {
        self.0.pass_blocking(bytes).unwrap_or_else(|_| self.0.charge(bytes));
    }
}

/// Accepts connections until it is dropped.
pub async fn serve(port: Port, node: Arc<Node>) {
    loop {
        let accepted = port.accept().await.into_blocking();
        let started = accepted.map_err(Into::into).and_then(|open| {
            let (threads, node) = (&node.threads, node.clone());
            threads.spawn(move || _ = open().map(|(stream, peer)| serve_ops(stream, &peer, &node)))
        });
        if let Err(why) = started {
            tracing::warn!("a transfer has been rejected: {why}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn serve_ops(stream: Stream, peer: &Peer, node: &Node) -> Result<()> {
    let mut link = Link::accepted(stream, TIMEOUT)?;
    loop {
        link.set_read_timeout(IDLE_TIMEOUT)?;
        let admitted = Operation::read(&mut link.input).and_then(|operation| {
            let right = match operation {
                Operation::Write(_) | Operation::Copy(_) => Right::Write,
                Operation::Read(_) | Operation::Digest(_) => Right::Read,
            };
            Caller::by_connection(peer)?.require(right)?;
            let base = operation.base();
            Ok((node.key.check(base.token.as_ref(), base.block.id)?, operation))
        });
        let (grant, operation) = match admitted {
            Err(why) if why.kind == Kind::Io => return Ok(()),
            admitted => admitted.map_err(|why| reply_error(&mut link, why))?,
        };
        let workflow = Workflow::new(&grant.workflow).unwrap_or_default();
        link.charge_to(workflow.clone());
        link.set_read_timeout(TIMEOUT)?;
        let is_read = matches!(operation, Operation::Read(_));
        workflow.scope(|| execute(operation, &grant, &mut link, node))?;
        if !is_read {
            return Ok(());
        }
        // A reader that wants to use the connection again first says that all was well.
        link.set_read_timeout(IDLE_TIMEOUT)?;
        read_message::<Nothing>(&mut link.input)?;
    }
}

fn execute(operation: Operation, grant: &Grant, link: &mut Link, node: &Node) -> Result<()> {
    let _permit = node.threads.take_for_tenant().map_err(|why| reply_error(link, why))?;
    let answer = match operation {
        Operation::Write(_) | Operation::Copy(_) if grant.capacity == 0 => {
            Err(Kind::BadToken.because("the token is only for reading"))
        }
        Operation::Write(request) => return receive::receive(request, grant.capacity, link, node),
        Operation::Read(request) => return send::send(&request, link, node),
        Operation::Digest(request) => send::digest(&request, node),
        Operation::Copy(request) => {
            copy(request.header, request.targets, node).map(|()| OpResponse::default())
        }
    };
    let answer = answer.map_err(|why| reply_error(link, why))?;
    write_message(&mut link.output, &answer)
}

/// Answers an operation with a failure, and passes that on.
fn reply_error(link: &mut Link, why: Exception) -> Exception {
    write_message(&mut link.output, &OpResponse::from(&why)).ok();
    why
}
