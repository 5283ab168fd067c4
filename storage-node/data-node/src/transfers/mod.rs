//! The data transfer port. Each operation runs in the workflow that its token names.

mod receive;
mod send;

use std::sync::Arc;
use std::time::Duration;

use tenantry_access::{Caller, Peer, Port, Right, Stream};
use tenantry_hdfs::transfer::{Link, Operation, read_message, write_message};
use tenantry_hdfs::wire::{Answer, Grant, Nothing};
use tenantry_hdfs::{Exception, Kind, Result};
use tenantry_meter::{ControlPoint, Workflow};

pub use self::send::copy;
use crate::Node;

/// For the next operation. Clients keep a connection for a few seconds.
const IDLE_FOR: Duration = Duration::from_secs(10);
/// For a client in the middle of one: as long as a writer's lease can last.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

/// A control point that delays and never fails: a transfer has no way to say "later".
pub struct Gate(ControlPoint);

impl Gate {
    /// A client waits a minute for a packet's ack, which may be delayed at each of three nodes.
    const MAX_DELAY: Duration = Duration::from_secs(15);

    pub fn new(name: &'static str) -> Self {
        Self(ControlPoint::bytes(name).max_delay(Self::MAX_DELAY))
    }

    /// Past the longest delay the bytes go through, as a debt.
    pub fn pass(&self, bytes: u64) {
        self.0.pass_blocking(bytes).unwrap_or_else(|_| self.0.charge(bytes));
    }
}

/// Accepts connections until it is dropped.
pub async fn serve(port: Port, node: Arc<Node>) {
    loop {
        let accepted = port.accept().await.into_blocking();
        let host = node.clone();
        let started = accepted.map_err(Into::into).and_then(|open| {
            node.seats.spawn(move || _ = open().map(|(stream, peer)| attend(stream, &peer, &host)))
        });
        if let Err(why) = started {
            tracing::warn!("a transfer has been turned away: {why}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn attend(stream: Stream, peer: &Peer, node: &Node) -> Result<()> {
    let mut link = Link::accepted(stream, PATIENCE)?;
    loop {
        link.wait_up_to(IDLE_FOR)?;
        let admitted = Operation::read(&mut link.input).and_then(|operation| {
            let is_change = matches!(operation, Operation::Write(_) | Operation::Copy(_));
            Caller::by_connection(peer)?.require(if is_change {
                Right::Write
            } else {
                Right::Read
            })?;
            let subject = operation.subject();
            Ok((node.key.check(subject.token.as_ref(), subject.block.id)?, operation))
        });
        let (grant, operation) = match admitted {
            Err(why) if why.kind == Kind::Io => return Ok(()),
            admitted => admitted.map_err(|why| refuse(&mut link, why))?,
        };
        let workflow = Workflow::new(&grant.workflow).unwrap_or_default();
        link.charge_to(workflow.clone());
        link.wait_up_to(PATIENCE)?;
        let is_read = matches!(operation, Operation::Read(_));
        workflow.scope(|| carry_out(operation, &grant, &mut link, node))?;
        if !is_read {
            return Ok(());
        }
        // A reader that wants to use the connection again first says that all was well.
        link.wait_up_to(IDLE_FOR)?;
        read_message::<Nothing>(&mut link.input)?;
    }
}

fn carry_out(operation: Operation, grant: &Grant, link: &mut Link, node: &Node) -> Result<()> {
    let _seat = node.seats.take_for_tenant().map_err(|why| refuse(link, why))?;
    let answer = match operation {
        Operation::Write(_) | Operation::Copy(_) if grant.capacity == 0 => {
            Err(Kind::BadToken.because("the token is only for reading"))
        }
        Operation::Write(request) => return receive::receive(request, grant.capacity, link, node),
        Operation::Read(request) => return send::send(&request, link, node),
        Operation::Digest(request) => send::digest(&request, node),
        Operation::Copy(request) => {
            copy(request.errand, request.targets, node).map(|()| Answer::default())
        }
    };
    let answer = answer.map_err(|why| refuse(link, why))?;
    write_message(&mut link.output, &answer)
}

/// Answers an operation with a failure, and passes that on.
fn refuse(link: &mut Link, why: Exception) -> Exception {
    write_message(&mut link.output, &Answer::from(&why)).ok();
    why
}
