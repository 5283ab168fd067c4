//! The frames of a connection: a 32-bit length, and then messages that each follow a varint length.

use bytes::{Buf, Bytes};
use prost::Message;

use crate::wire::reply_header::Outcome;
use crate::wire::{CallHeader, ConnectionContext, MethodHeader, ReplyHeader, Sasl};
use crate::{Exception, Kind, Result, bail, ensure};

pub const MAGIC: &[u8; 4] = b"hrpc";
pub const VERSION: u8 = 9;

/// The call numbers that are reserved for frames other than calls.
pub const CONTEXT: i32 = -3;
const PING: i32 = -4;
const SASL: i32 = -33;

/// Hadoop's numbers for a failure in the method, an unknown method, and a broken connection.
const APPLICATION_ERROR: i32 = 1;
const NO_SUCH_METHOD: i32 = 2;
const FATAL_ERROR: i32 = 10;

/// A UUID.
const CLIENT_ID_BYTES: usize = 16;

/// A frame from a client.
#[derive(Debug)]
pub enum Request {
    /// Keeps the connection alive.
    Ping,
    /// Is a step of authentication.
    Sasl(CallHeader, Sasl),
    /// Says who the user is.
    Context(ConnectionContext),
    /// Calls a method.
    Call(Call),
}

/// A call whose request has yet to be decoded.
#[derive(Debug)]
pub struct Call {
    /// Who calls. A retry has the same client and call number.
    pub header: CallHeader,
    /// The method's name.
    pub method: String,
    /// The request.
    pub body: Bytes,
}

impl Call {
    /// Decodes the request, gives it to `method`, and encodes the reply.
    pub async fn answer<Q: Message + Default, A: Message>(
        &self,
        method: impl AsyncFnOnce(Q) -> Result<A>,
    ) -> Result<Vec<u8>> {
        Ok(method(Q::decode(&*self.body)?).await?.encode_to_vec())
    }

    /// The error for a method that is not served.
    pub fn unsupported(&self) -> Exception {
        Kind::NoSuchMethod.because(format_args!("{} is not supported", self.method))
    }
}

impl Request {
    /// Decodes a frame without its length.
    pub fn decode(mut frame: Bytes) -> Result<Self> {
        let header = CallHeader::decode(next_part(&mut frame)?)?;
        if header.client.len() > CLIENT_ID_BYTES {
            bail!(Kind::Malformed, "a client ID has at most 16 bytes");
        }
        Ok(match header.call {
            PING => Self::Ping,
            SASL => Self::Sasl(header, Sasl::decode(next_part(&mut frame)?)?),
            CONTEXT => Self::Context(ConnectionContext::decode(next_part(&mut frame)?)?),
            _ => {
                let method = MethodHeader::decode(next_part(&mut frame)?)?.method;
                Self::Call(Call { header, method, body: next_part(&mut frame)? })
            }
        })
    }
}

pub fn next_part(frame: &mut Bytes) -> Result<Bytes> {
    let length = prost::decode_length_delimiter(&mut *frame)?;
    ensure!(length <= frame.remaining(), Kind::Malformed, "a message is longer than its frame");
    Ok(frame.split_to(length))
}

pub fn encode(parts: &[&[u8]]) -> Vec<u8> {
    let size = |part: &&[u8]| prost::length_delimiter_len(part.len()) + part.len();
    let length: usize = parts.iter().map(size).sum();
    let mut frame = Vec::with_capacity(4 + length);
    frame.extend((length as u32).to_be_bytes());
    for part in parts {
        prost::encode_length_delimiter(part.len(), &mut frame).expect("a vector grows");
        frame.extend_from_slice(part);
    }
    frame
}

pub fn reply(to: CallHeader, outcome: Result<Vec<u8>>) -> Vec<u8> {
    let header = ReplyHeader {
        call: to.call.cast_unsigned(),
        version: Some(VERSION.into()),
        client: Some(to.client),
        retries: to.retries,
        ..ReplyHeader::default()
    };
    match outcome {
        Ok(body) => encode(&[&header.encode_to_vec(), &body]),
        Err(why) if why.kind == Kind::NoSuchMethod => {
            failure(header, Outcome::Error, NO_SUCH_METHOD, why)
        }
        Err(why) => failure(header, Outcome::Error, APPLICATION_ERROR, why),
    }
}

/// The last frame of a connection that has gone wrong.
pub fn fatal_reply(why: Exception) -> Vec<u8> {
    let header = ReplyHeader { call: u32::MAX, ..ReplyHeader::default() };
    failure(header, Outcome::Fatal, FATAL_ERROR, why)
}

fn failure(mut header: ReplyHeader, outcome: Outcome, code: i32, why: Exception) -> Vec<u8> {
    header.set_outcome(outcome);
    header.code = Some(code);
    header.exception = Some(why.kind.class().into());
    header.message = Some(why.message);
    encode(&[&header.encode_to_vec()])
}
