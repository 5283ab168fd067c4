//! Netfilter's netlink socket, and the form of its messages.

use std::os::fd::OwnedFd;

use anyhow::Context;
use netlink_packet_core::{
    DefaultMessage, EmitWriter, Emitable, EncodeError, NLA_F_NESTED, NLM_F_REQUEST, NetlinkHeader,
    NetlinkMessage, NetlinkMessagePayload, NetlinkPayload, Nla, append_bytes,
};
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, sockopt};

/// Room for the headers of some ten thousand packets that the agent has yet to read.
const RECEIVE_BUFFER_BYTES: usize = 8 << 20;
/// Well within the default send buffer.
const MAX_MESSAGES_IN_DATAGRAM: usize = 1024;
/// The family, version and resource number that precede the attributes.
pub const SUBHEADER_BYTES: usize = 4;

pub enum Attribute {
    Bytes(i32, Vec<u8>),
    Nested(i32, Vec<Attribute>),
}

impl Attribute {
    pub fn number(kind: i32, number: i32) -> Self {
        Self::Bytes(kind, number.to_be_bytes().into())
    }

    pub fn text(kind: i32, text: &str) -> Self {
        Self::Bytes(kind, [text.as_bytes(), &[0]].concat())
    }
}

impl Nla for Attribute {
    fn kind(&self) -> u16 {
        match self {
            Self::Bytes(kind, _) => *kind as u16,
            Self::Nested(kind, _) => *kind as u16 | NLA_F_NESTED,
        }
    }

    fn emit_value(&self, out: &mut EmitWriter<'_>) -> Result<(), EncodeError> {
        match self {
            Self::Bytes(_, bytes) => append_bytes(out, bytes),
            Self::Nested(_, attributes) => attributes.emit_nested(out)?,
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Message {
    pub subsystem: i32,
    pub kind: i32,
    pub flags: u16,
    pub family: i32,
    pub resource: u16,
    pub attributes: Vec<Attribute>,
}

impl Emitable for &Message {
    fn emit_value(&self, out: &mut EmitWriter<'_>) -> Result<(), EncodeError> {
        let [high, low] = self.resource.to_be_bytes();
        append_bytes(out, &[self.family as u8, 0, high, low]);
        self.attributes.emit_nested(out)
    }
}

impl NetlinkMessagePayload for &Message {
    fn message_type(&self) -> u16 {
        (self.subsystem << 8 | self.kind) as u16
    }
}

/// It belongs to the network namespace of the thread that opened it, and keeps that alive.
pub struct Socket(pub OwnedFd);

impl Socket {
    pub fn open() -> anyhow::Result<Self> {
        let (flags, protocol) = (SocketFlags::CLOEXEC, Some(netlink::NETFILTER));
        let socket =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)
                .context("cannot open a netfilter socket (AF_NETLINK)")?;
        sockopt::set_socket_recv_buffer_size_force(&socket, RECEIVE_BUFFER_BYTES)
            .context("cannot size a netfilter socket (CAP_NET_ADMIN)")?;
        // Otherwise root in a container could send to it, and pass for the kernel.
        rustix::net::connect(&socket, &netlink::SocketAddrNetlink::new(0, 0))
            .context("cannot connect a netfilter socket")?;
        Ok(Self(socket))
    }

    /// The kernel has carried the messages out when this returns.
    pub fn send(&self, messages: &[Message]) -> Result<(), Errno> {
        for messages in messages.chunks(MAX_MESSAGES_IN_DATAGRAM) {
            let mut datagram = Vec::new();
            for message in messages {
                let header = NetlinkHeader::new(NLM_F_REQUEST | message.flags, 0, 0);
                NetlinkMessage::new(header, NetlinkPayload::InnerMessage(message))
                    .emit(&mut datagram)
                    .map_err(|_| Errno::MSGSIZE)?;
            }
            rustix::io::retry_on_intr(|| {
                rustix::net::send(&self.0, &datagram, SendFlags::empty())
            })?;
        }
        Ok(())
    }

    /// Sends, and returns the first of the kernel's errors. Nobody else may be reading.
    pub fn request(&self, messages: &[Message]) -> Result<(), Errno> {
        self.send(messages)?;
        let (mut buffer, mut outcome) = ([0; 8192], Ok(()));
        while let Ok(length) = self.receive(&mut buffer) {
            let reply = NetlinkMessage::<DefaultMessage>::deserialize(&buffer[..length]);
            outcome = outcome.and(match reply.map(|reply| reply.payload) {
                Ok(NetlinkPayload::Error(error)) => {
                    Err(Errno::from_io_error(&error.to_io()).unwrap_or(Errno::PROTO))
                }
                _ => Err(Errno::PROTO),
            });
        }
        outcome
    }

    /// Reads one message, without waiting.
    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize, Errno> {
        rustix::net::recv(&self.0, buffer, RecvFlags::DONTWAIT).map(|(length, _)| length)
    }
}
