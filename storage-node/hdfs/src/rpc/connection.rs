//! The calling side of RPC: blocking, and one call at a time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tenantry_meter::Socket;

use super::frame;
use crate::calls::Method;
use crate::transfer::connect;
use crate::wire::reply_header::Outcome;
use crate::wire::{CallHeader, CallerContext, Greeting, MethodHeader, ReplyHeader, greeting};
use crate::{Kind, Result};

const MAX_REPLY_BYTES: u32 = 128 << 20;
/// As Hadoop's, and so longer than any throttle holds a call.
const PATIENCE: Duration = Duration::from_secs(120);

/// A connection that is made when it is needed, and again after it has broken.
pub struct Connection {
    address: String,
    protocol: &'static str,
    user: String,
    context: Option<String>,
    patience: Duration,
    client: [u8; 16],
    calls: i32,
    stream: Option<Socket<TcpStream>>,
}

impl Connection {
    /// To `HOST:PORT`, for one of the protocols in [`calls`](crate::calls).
    pub fn new(address: &str, protocol: &'static str, user: &str) -> Self {
        Self {
            address: address.into(),
            protocol,
            user: user.into(),
            context: None,
            patience: PATIENCE,
            client: fastrand::u128(..).to_be_bytes(),
            calls: 0,
            stream: None,
        }
    }

    /// Asks that its calls be charged to `workflow`, and not to the user.
    pub fn for_workflow(self, workflow: Option<&str>) -> Self {
        Self { context: workflow.map(|name| format!("tenantry.workflow={name}")), ..self }
    }

    /// Gives up on a reply after this long.
    pub fn waiting(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Another one like it.
    pub fn sibling(&self) -> Self {
        let context = self.context.clone();
        Self { context, ..Self::new(&self.address, self.protocol, &self.user) }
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

        // A kept connection may have ended meanwhile. The server knows a repeated call by its number.
        let reply = match self.stream.take().map(|stream| exchange(stream, &call)) {
            Some(Ok(reply)) => Ok(reply),
            _ => self.open().and_then(|stream| exchange(stream, &call)),
        };
        let (stream, mut reply) =
            reply.map_err(|why| why.during(format_args!("no answer from {}", self.address)))?;

        let header = ReplyHeader::decode(frame::next_part(&mut reply)?)?;
        self.stream = (header.outcome() != Outcome::Fatal).then_some(stream);
        match header.outcome() {
            Outcome::Success => Ok(Reply::decode(frame::next_part(&mut reply)?)?),
            _ => Err(Kind::of_class(header.exception()).because(header.message())),
        }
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

    fn open(&self) -> Result<Socket<TcpStream>> {
        let mut stream = Socket::new(connect(&self.address, self.patience)?)?;
        let greeting = Greeting {
            user: Some(greeting::User { name: Some(self.user.clone()) }),
            protocol: Some(self.protocol.into()),
        };
        let greeting = frame::encode(&[&self.header(frame::GREETING), &greeting.encode_to_vec()]);
        stream.write_all(&[frame::MAGIC, &[frame::VERSION, 0, 0][..], &greeting].concat())?;
        Ok(stream)
    }
}

fn exchange(mut stream: Socket<TcpStream>, call: &[u8]) -> Result<(Socket<TcpStream>, Bytes)> {
    stream.write_all(call)?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if length > MAX_REPLY_BYTES {
        return Err(Kind::Malformed.because("it does not speak Hadoop's RPC"));
    }
    let mut reply = vec![0; length as usize];
    stream.read_exact(&mut reply)?;
    Ok((stream, reply.into()))
}
