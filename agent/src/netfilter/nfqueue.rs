//! The messages of a netfilter queue. The names are those of linux/netfilter/nfnetlink_queue.h.

use netlink_packet_core::{NetlinkBuffer, NetlinkHeader, NlasIterator};
use tenantry_probes::{Direction, Headers};

use super::netlink::{Attribute, Message, SUBHEADER_BYTES};

const NFQNL_MSG_PACKET: u16 = 0x300;
const NFQNL_MSG_VERDICT: u16 = 0x301;
const NFQNL_MSG_CONFIG: u16 = 0x302;
const NFQNL_MSG_VERDICT_BATCH: u16 = 0x303;

const NFQA_PACKET_HDR: u16 = 1;
const NFQA_VERDICT_HDR: u16 = 2;
const NFQA_PAYLOAD: u16 = 10;
const NFQA_CAP_LEN: u16 = 13;

const NFQA_CFG_CMD: u16 = 1;
const NFQA_CFG_PARAMS: u16 = 2;
const NFQA_CFG_QUEUE_MAXLEN: u16 = 3;
const NFQA_CFG_MASK: u16 = 4;
const NFQA_CFG_FLAGS: u16 = 5;
const NFQNL_CFG_CMD_BIND: u8 = 1;
const NFQNL_COPY_PACKET: u8 = 2;
/// A packet that finds the queue full passes.
const NFQA_CFG_F_FAIL_OPEN: u32 = 1;
/// A packet that the device will segment stays whole.
const NFQA_CFG_F_GSO: u32 = 4;

pub const NF_DROP: u32 = 0;
const NF_ACCEPT: u32 = 1;
pub const NF_INET_LOCAL_IN: u8 = 1;
pub const NF_INET_POST_ROUTING: u8 = 4;

/// More than the scheduler ever holds.
const MAX_PACKETS: u32 = 1 << 16;

/// A packet that waits in the kernel.
pub struct QueuedPacket<'a> {
    pub id: u32,
    pub direction: Direction,
    pub length: u32,
    /// Its first bytes, from the IP header on.
    pub start: &'a [u8],
}

pub fn is_packet(message: &[u8]) -> bool {
    NetlinkBuffer::new(message).is_ok_and(|message| message.message_type() == NFQNL_MSG_PACKET)
}

impl<'a> QueuedPacket<'a> {
    pub(super) fn parse(message: &'a [u8]) -> Option<Self> {
        let attributes = message.get(NetlinkHeader::LEN + SUBHEADER_BYTES..)?;
        let (mut header, mut start, mut length) = (None, &[][..], None);
        for attribute in NlasIterator::new(attributes).ok()? {
            match attribute.kind_bare() {
                NFQA_PACKET_HDR => header = attribute.value().first_chunk::<7>(),
                NFQA_PAYLOAD => start = attribute.value(),
                NFQA_CAP_LEN => length = attribute.value().try_into().ok().map(u32::from_be_bytes),
                _ => {}
            }
        }
        let [id @ .., _, _, hook] = *header?;
        Some(Self {
            id: u32::from_be_bytes(id),
            direction: if hook == NF_INET_LOCAL_IN { Direction::In } else { Direction::Out },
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
    let copy = [&(Headers::MAX_BYTES as u32).to_be_bytes()[..], &[NFQNL_COPY_PACKET]].concat();
    let flags = NFQA_CFG_F_FAIL_OPEN | NFQA_CFG_F_GSO;
    let attributes = vec![
        Attribute::Bytes(NFQA_CFG_CMD, vec![NFQNL_CFG_CMD_BIND, 0, 0, 0]),
        Attribute::Bytes(NFQA_CFG_PARAMS, copy),
        Attribute::number(NFQA_CFG_QUEUE_MAXLEN, MAX_PACKETS),
        Attribute::number(NFQA_CFG_MASK, flags),
        Attribute::number(NFQA_CFG_FLAGS, flags),
    ];
    [Message { kind: NFQNL_MSG_CONFIG, resource: queue, attributes, ..Message::default() }]
}

pub fn verdict(queue: u16, Verdict { id, accepts }: Verdict) -> Message {
    let header = [if accepts { NF_ACCEPT } else { NF_DROP }, id].map(u32::to_be_bytes).concat();
    let attributes = vec![Attribute::Bytes(NFQA_VERDICT_HDR, header)];
    Message { kind: NFQNL_MSG_VERDICT, resource: queue, attributes, ..Message::default() }
}

/// A batch takes the oldest packets up to an ID. IDs wrap around, so each half of them needs one,
/// and the lower half a second in case it comes after the upper.
pub fn accept_all(queue: u16) -> [Message; 3] {
    [u32::MAX / 2, u32::MAX, u32::MAX / 2].map(|id| Message {
        kind: NFQNL_MSG_VERDICT_BATCH,
        ..verdict(queue, Verdict { id, accepts: true })
    })
}
