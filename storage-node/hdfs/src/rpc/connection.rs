//! The calling side of RPC: blocking, and one call at a time. Of several name nodes, it follows the leader.

use std::io::{self, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use tenantry_access::Stream;
use tenantry_meter::Socket;
use tenantry_rpc::{Backoff, Client};

use super::{frame, leader};
use crate::calls::Method;
use crate::control::DECOMMISSION;
use crate::dial::connect;
use crate::liveness::{PROBE_AFTER, probe_on_stall};
use crate::wire::reply_header::Outcome;
use crate::wire::{
    CallHeader, CallerContext, ConnectionContext, Decommission, MethodHeader, Nodes, ReplyHeader,
    connection_context,
};
use crate::{Key, Kind, Result, ensure};

const MAX_REPLY_BYTES: u32 = 128 << 20;
/// As Hadoop's, and so longer than any throttle holds a call.
const TIMEOUT: Duration = Duration::from_secs(120);
/// A leader that is silent for this long may be throttling the call, or may have been replaced.
const LEADER_CHECK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_millis(200);
/// With not even a standby in reach, there is no election to wait for.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection that is made when it is needed, and again after it has broken.
pub struct Connection {
    addresses: String,
    /// The one of those that it calls.
    address: String,
    protocol: &'static str,
    user: String,
    context: Option<String>,
    proof: Option<Vec<u8>>,
    timeout: Duration,
    client: [u8; 16],
    calls: i32,
    stream: Option<Socket<Stream>>,
}

impl Connection {
    /// To `HOST:PORT` or a list of those with commas, for one of the protocols in [`calls`](crate::calls).
    pub fn new(addresses: &str, protocol: &'static str, user: &str) -> Self {
        Self {
            addresses: addresses.into(),
            address: leader::guess(addresses).into(),
            protocol,
            user: user.into(),
            context: None,
            proof: None,
            timeout: TIMEOUT,
            client: fastrand::u128(..).to_be_bytes(),
            calls: 0,
            stream: None,
        }
    }

    /// Asks that its calls be charged to `workflow`, and not to the user.
    pub fn for_workflow(self, workflow: Option<&str>) -> Self {
        Self { context: workflow.map(|name| format!("tenantry.workflow={name}")), ..self }
    }

    /// For one of the store's own daemons, which may act for any user.
    pub fn for_daemon(self, key: &Key) -> Self {
        Self { proof: Some(key.own_proof()), ..self }
    }

    /// Gives up on a reply after this long.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Another one to the same place, for the same user and workflow.
    pub fn sibling(&self) -> Self {
        let (context, proof) = (self.context.clone(), self.proof.clone());
        Self { context, proof, ..Self::new(&self.addresses, self.protocol, &self.user) }
    }

    /// Calls a method.
    pub fn call<Request: Message, Reply: Message + Default>(
        &mut self,
        method: Method<Request, Reply>,
        request: Request,
    ) -> Result<Reply> {
        self.calls = self.calls.wrapping_add(1) & i32::MAX;
        let name =
            MethodHeader { method: method.name.into(), protocol: self.protocol.into(), version: 1 };
        let call = frame::encode(&[
            &self.header(self.calls),
            &name.encode_to_vec(),
            &request.encode_to_vec(),
        ]);

        // Any name node knows a repeated call by its number.
        let began = Instant::now();
        loop {
            let why = match self.attempt(&call) {
                Ok(Ok(reply)) => return Ok(Reply::decode(reply)?),
                Ok(Err(error)) if error.kind != Kind::Standby => return Err(error),
                Ok(Err(why)) | Err(why) => why,
            };
            if !self.has_standbys() || began.elapsed() > self.timeout {
                return Err(why);
            }
            (self.stream, self.address) = (None, self.await_leader(began)?);
        }
    }

    /// Moves the blocks off the data nodes that go by the name `node`, or lets them serve again.
    pub fn decommission(&self, node: String, is_draining: bool) -> Result<Nodes> {
        let request = Decommission { node, is_draining, user: self.user.clone() };
        let began = Instant::now();
        loop {
            // This can take longer than one of several masters is given, so the leader is found first.
            let leader = self.has_standbys().then(|| self.await_leader(began)).transpose()?;
            let name_node = Client::new(leader.as_ref().unwrap_or(&self.address), None);
            match name_node.with_timeout(self.timeout).call_blocking(DECOMMISSION, &request) {
                Err(why)
                    if why.code().is_none()
                        && leader.is_some()
                        && began.elapsed() < self.timeout => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    fn has_standbys(&self) -> bool {
        self.addresses.len() > self.address.len()
    }

    fn await_leader(&self, began: Instant) -> Result<String> {
        let (mut last_reply, mut backoff) = (Instant::now(), Backoff::up_to(LONGEST_RETRY));
        loop {
            thread::sleep(backoff.delay());
            match leader::find(&self.addresses) {
                Err(why) if why.kind == Kind::Standby && began.elapsed() < self.timeout => {
                    last_reply = Instant::now()
                }
                Err(why) if why.kind == Kind::Io && last_reply.elapsed() < UNREACHABLE_TIMEOUT => {}
                found => return found,
            }
        }
    }

    /// The outer error is the connection's, and the inner one the server's answer.
    fn attempt(&mut self, call: &[u8]) -> Result<Result<Bytes>> {
        // A kept connection may have ended meanwhile.
        let began = Instant::now();
        let reply = match self.stream.take().map(|stream| self.exchange(stream, call)) {
            Some(Err(why)) if self.has_standbys() || began.elapsed() > PROBE_AFTER => Err(why),
            Some(Ok(reply)) => Ok(reply),
            _ => self.open().and_then(|stream| self.exchange(stream, call)),
        };
        let (stream, mut reply) =
            reply.map_err(|why| why.during(format_args!("no answer from {}", self.address)))?;

        let header = ReplyHeader::decode(frame::next_part(&mut reply)?)?;
        self.stream = (header.outcome() != Outcome::Fatal).then_some(stream);
        Ok(match header.outcome() {
            Outcome::Success => frame::next_part(&mut reply),
            _ => Err(Kind::of_class(header.exception()).because(header.message())),
        })
    }

    fn exchange(&self, mut stream: Socket<Stream>, call: &[u8]) -> Result<(Socket<Stream>, Bytes)> {
        stream.write_all(call)?;
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length);
        ensure!(length <= MAX_REPLY_BYTES, Kind::Malformed, "it does not speak Hadoop's RPC");
        let mut reply = vec![0; length as usize];
        stream.read_exact(&mut reply)?;
        Ok((stream, reply.into()))
    }

    /// Makes a call fail as soon as another name node leads, or an only one has stopped.
    fn watch(&self, stream: &Stream) -> io::Result<()> {
        let (address, timeout) = (self.address.clone(), self.timeout);
        if !self.has_standbys() {
            return probe_on_stall(stream, address, timeout);
        }
        let addresses = self.addresses.clone();
        stream.on_stall(LEADER_CHECK_EVERY, move |idle| {
            idle < timeout
                && match leader::find(&addresses) {
                    Ok(leader) => leader == address,
                    Err(why) => why.kind != Kind::Io || idle < UNREACHABLE_TIMEOUT,
                }
        })
    }

    fn header(&self, call: i32) -> Vec<u8> {
        let header = CallHeader {
            encoding: Some(2),
            operation: Some(0),
            call,
            client: self.client.into(),
            retries: None,
            context: self.context.clone().map(|text| CallerContext { text }),
        };
        header.encode_to_vec()
    }

    fn open(&self) -> Result<Socket<Stream>> {
        let timeout = if self.has_standbys() { LEADER_CHECK_EVERY } else { self.timeout };
        let mut stream = Socket::new(connect(&self.address, timeout)?)?;
        self.watch(stream.get_ref())?;
        let context = ConnectionContext {
            user: Some(connection_context::User { name: Some(self.user.clone()) }),
            protocol: Some(self.protocol.into()),
            proof: self.proof.clone(),
        };
        let context = frame::encode(&[&self.header(frame::CONTEXT), &context.encode_to_vec()]);
        stream.write_all(&[frame::MAGIC, &[frame::VERSION, 0, 0][..], &context].concat())?;
        Ok(stream)
    }
}
