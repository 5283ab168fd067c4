//! How a transfer begins, and the messages around its packets.

use std::io::{Read, Write};

use prost::Message;

use crate::wire::{BaseHeader, CopyBlock, DigestBlock, OpResponse, ReadBlock, Status, WriteBlock};
use crate::{Exception, Kind, Result, ensure};

const VERSION: [u8; 2] = 28_u16.to_be_bytes();
const WRITE: u8 = 80;
const READ: u8 = 81;
const DIGEST: u8 = 85;
const COPY: u8 = 86;

/// Room for the longest pipeline.
const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// What is asked of a data node.
#[derive(Debug, PartialEq)]
pub enum Operation {
    /// To store a block, and to pass it on.
    Write(WriteBlock),
    /// To send a part of a block.
    Read(ReadBlock),
    /// To sum up a block's checksums.
    Digest(DigestBlock),
    /// To give a block to a node that joins its pipeline.
    Copy(CopyBlock),
}

impl Operation {
    /// Reads one.
    pub fn read(input: &mut impl Read) -> Result<Self> {
        let mut start = [0; 3];
        input.read_exact(&mut start)?;
        ensure!(
            start.starts_with(&VERSION),
            Kind::Unsupported,
            "this port speaks version 28 of Hadoop's data transfer, without SASL"
        );
        match start[2] {
            WRITE => read_message(input).map(Self::Write),
            READ => read_message(input).map(Self::Read),
            DIGEST => read_message(input).map(Self::Digest),
            COPY => read_message(input).map(Self::Copy),
            code => Err(Kind::Unsupported.because(format!("operation {code} is not supported"))),
        }
    }

    /// Sends it.
    pub fn write(&self, output: &mut impl Write) -> Result<()> {
        let (code, message) = match self {
            Self::Write(write) => (WRITE, write.encode_length_delimited_to_vec()),
            Self::Read(read) => (READ, read.encode_length_delimited_to_vec()),
            Self::Digest(digest) => (DIGEST, digest.encode_length_delimited_to_vec()),
            Self::Copy(copy) => (COPY, copy.encode_length_delimited_to_vec()),
        };
        Ok(output.write_all(&[&VERSION[..], &[code], &message].concat())?)
    }

    /// Its block and token.
    pub fn base(&self) -> &BaseHeader {
        match self {
            Self::Write(WriteBlock { header, .. })
            | Self::Read(ReadBlock { header, .. })
            | Self::Copy(CopyBlock { header, .. }) => &header.base,
            Self::Digest(digest) => &digest.base,
        }
    }
}

/// Reads a message that follows its length.
pub fn read_message<M: Message + Default>(input: &mut impl Read) -> Result<M> {
    let mut varint = [0; 10];
    for byte in &mut varint {
        input.read_exact(std::slice::from_mut(byte))?;
        if *byte < 0x80 {
            break;
        }
    }
    let length = prost::decode_length_delimiter(&varint[..])?;
    ensure!(
        length <= MAX_MESSAGE_BYTES,
        Kind::Malformed,
        "a message may have at most {MAX_MESSAGE_BYTES} bytes, not {length}"
    );
    let mut message = vec![0; length];
    input.read_exact(&mut message)?;
    Ok(M::decode(&*message)?)
}

/// Writes a message after its length.
pub fn write_message(output: &mut impl Write, message: &impl Message) -> Result<()> {
    Ok(output.write_all(&message.encode_length_delimited_to_vec())?)
}

impl OpResponse {
    /// Turns a failure status into an error.
    pub fn accepted(self) -> Result<Self> {
        match Status::try_from(self.status) {
            Ok(Status::Success) => Ok(self),
            status => {
                let kind = if status == Ok(Status::BadToken) { Kind::BadToken } else { Kind::Io };
                Err(kind.because(self.message.as_deref().unwrap_or("it has refused")))
            }
        }
    }
}

impl From<&Exception> for Status {
    fn from(why: &Exception) -> Self {
        match why.kind {
            Kind::Checksum => Self::BadChecksum,
            Kind::BadToken => Self::BadToken,
            Kind::Unsupported => Self::Unsupported,
            _ => Self::Error,
        }
    }
}

impl From<&Exception> for OpResponse {
    fn from(why: &Exception) -> Self {
        let message = Some(why.message.clone());
        Self { status: Status::from(why).into(), message, ..Self::default() }
    }
}
