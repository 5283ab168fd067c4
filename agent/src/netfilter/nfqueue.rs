//! The messages of a netfilter queue. The names are those of linux/netfilter/nfnetlink_queue.h.

use libc::*;
use netlink_packet_core::{NetlinkBuffer, NetlinkHeader, NlasIterator};
use tenantry_probes::{Direction, Headers};

use super::netlink::{Attribute, Message, SUBHEADER_BYTES};

/// More than the scheduler ever holds.
const MAX_PACKETS: i32 = 1 << 16;

/// A packet that waits in the kernel.
pub struct QueuedPacket<'a> {
    pub id: u32,
    pub direction: Direction,
    pub length: u32,
    /// Its first bytes, from the IP header on.
    pub start: &'a [u8],
}

impl<'a> QueuedPacket<'a> {
    /// None for any other kind of message.
    pub(super) fn parse(message: &'a [u8]) -> Option<Self> {
        let packet = (NFNL_SUBSYS_QUEUE << 8 | NFQNL_MSG_PACKET) as u16;
        NetlinkBuffer::new(message).ok().filter(|message| message.message_type() == packet)?;
        let attributes = message.get(NetlinkHeader::LEN + SUBHEADER_BYTES..)?;
        let (mut header, mut start, mut length) = (None, &[][..], None);
        for attribute in NlasIterator::new(attributes).ok()? {
            match attribute.kind_bare().into() {
                NFQA_PACKET_HDR => header = attribute.value().first_chunk::<7>(),
                NFQA_PAYLOAD => start = attribute.value(),
                NFQA_CAP_LEN => length = attribute.value().try_into().ok().map(u32::from_be_bytes),
                _ => {}
            }
        }
        let [id @ .., _, _, hook] = *header?;
        Some(Self {
            id: u32::from_be_bytes(id),
            direction: if hook == NF_INET_LOCAL_IN as u8 { Direction::In } else { Direction::Out },
            // The length is given only if the copy is shorter.
            length: length.unwrap_or(start.len() as u32),
            start,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Verdict {
    pub id: u32,
    pub accepts: bool,
}

pub fn bind(queue: u16) -> [Message; 1] {
    let copy =
        [&(Headers::MAX_BYTES as u32).to_be_bytes()[..], &[NFQNL_COPY_PACKET as u8]].concat();
    // A packet that finds the queue full passes, and one that the device will segment stays whole.
    let flags = NFQA_CFG_F_FAIL_OPEN | NFQA_CFG_F_GSO;
    let attributes = vec![
        Attribute::Bytes(NFQA_CFG_CMD, vec![NFQNL_CFG_CMD_BIND as u8, 0, 0, 0]),
        Attribute::Bytes(NFQA_CFG_PARAMS, copy),
        Attribute::number(NFQA_CFG_QUEUE_MAXLEN, MAX_PACKETS),
        Attribute::number(NFQA_CFG_MASK, flags),
        Attribute::number(NFQA_CFG_FLAGS, flags),
    ];
    [message(NFQNL_MSG_CONFIG, queue, attributes)]
}

pub fn verdict(queue: u16, Verdict { id, accepts }: Verdict) -> Message {
    let verdict = if accepts { NF_ACCEPT } else { NF_DROP };
    let header = [verdict.to_be_bytes(), id.to_be_bytes()].concat();
    message(NFQNL_MSG_VERDICT, queue, vec![Attribute::Bytes(NFQA_VERDICT_HDR, header)])
}

/// A batch takes the oldest packets up to an ID. IDs wrap around, so each half of them needs one,
/// and the lower half a second in case it comes after the upper.
pub fn accept_all(queue: u16) -> [Message; 3] {
    [u32::MAX / 2, u32::MAX, u32::MAX / 2].map(|id| Message {
        kind: NFQNL_MSG_VERDICT_BATCH,
        ..verdict(queue, Verdict { id, accepts: true })
    })
}

fn message(kind: i32, resource: u16, attributes: Vec<Attribute>) -> Message {
    Message { subsystem: NFNL_SUBSYS_QUEUE, kind, resource, attributes, ..Message::default() }
}
