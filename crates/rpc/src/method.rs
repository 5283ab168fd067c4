//! A call's name, and how its messages are encoded.
//!
//! tonic sees only bytes, so its client and its server are compiled once and not for each message.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// A call with one request and one reply. [`methods!`](crate::methods) declares them.
pub struct Method<Request, Reply> {
    /// As `/PACKAGE.SERVICE/NAME`.
    pub path: &'static str,
    /// The largest request that the server reads.
    pub max_request_bytes: usize,
    /// That of its request.
    pub request: Encoding<Request>,
    /// That of its reply.
    pub reply: Encoding<Reply>,
}

// Deriving these would ask the same of the messages.
impl<Request, Reply> Copy for Method<Request, Reply> {}

impl<Request, Reply> Clone for Method<Request, Reply> {
    fn clone(&self) -> Self {
        *self
    }
}

/// Declares [`Method`]s that have one [`Encoding`], and one limit on a request's size.
#[macro_export]
macro_rules! methods {
    ($encoding:ident, $limit:expr;
     $($(#[$doc:meta])* $name:ident = $path:literal: $request:ty => $reply:ty,)*) => {$(
        $(#[$doc])*
        pub const $name: $crate::Method<$request, $reply> = $crate::Method {
            path: $path,
            max_request_bytes: $limit,
            request: $crate::Encoding::$encoding(),
            reply: $crate::Encoding::$encoding(),
        };
    )*};
}

/// From a message to its bytes, and back.
pub struct Encoding<T> {
    pub(crate) encode: fn(&T) -> Result<Vec<u8>, String>,
    pub(crate) decode: fn(Bytes) -> Result<T, String>,
}

impl<T> Copy for Encoding<T> {}

impl<T> Clone for Encoding<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Message + Default> Encoding<T> {
    /// For prost's types.
    pub const fn protobuf() -> Self {
        Self {
            encode: |message| Ok(message.encode_to_vec()),
            decode: |bytes| T::decode(bytes).map_err(|why| why.to_string()),
        }
    }
}

impl<T: Serialize + DeserializeOwned> Encoding<T> {
    /// For types that are stored or printed as JSON anyway, and so need no second definition.
    pub const fn json() -> Self {
        Self {
            encode: |message| serde_json::to_vec(message).map_err(|why| why.to_string()),
            decode: |bytes| serde_json::from_slice(&bytes).map_err(|why| why.to_string()),
        }
    }
}

/// Passes encoded messages through.
pub(crate) struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
