//! The packets of one flow that wait, in order.
//!
//! Not even a retransmission may overtake: its timestamp would make TCP discard all that it passed.

use std::collections::VecDeque;

use tenantry_probes::Transport;

/// What a small packet counts for. That bounds their number too, since most kernels search a list
/// for each verdict.
const MIN_MEMORY: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// The kernel's number for it.
    pub id: u32,
    pub length: u32,
    pub transport: Transport,
}

impl Packet {
    /// The bytes that it is charged. A bare TCP acknowledgement is free.
    pub fn cost(&self) -> u32 {
        if matches!(self.transport, Transport::Tcp { data: 0, .. }) { 0 } else { self.length }
    }

    pub fn memory(&self) -> usize {
        MIN_MEMORY.max(self.length as usize)
    }
}

#[derive(Default)]
pub struct Backlog {
    packets: VecDeque<Packet>,
    pub bytes: usize,
    pub memory: usize,
    /// The sequence number after the highest that has come.
    sequence_end: Option<u32>,
}

impl Backlog {
    pub fn first(&self) -> Option<&Packet> {
        self.packets.front()
    }

    pub fn push(&mut self, packet: Packet) {
        if let Transport::Tcp { sequence, data: data @ 1.. } = packet.transport
            && !self.has_seen(sequence)
        {
            self.sequence_end = Some(sequence.wrapping_add(data));
        }
        self.bytes += packet.length as usize;
        self.memory += packet.memory();
        self.packets.push_back(packet);
    }

    pub fn pop(&mut self) -> Option<Packet> {
        let packet = self.packets.pop_front()?;
        self.bytes -= packet.length as usize;
        self.memory -= packet.memory();
        Some(packet)
    }

    /// Whether a packet repeats data that still waits. A remote sender takes a long wait for a
    /// loss, and its retransmissions would use up the limit.
    pub fn is_duplicate(&self, packet: &Packet) -> bool {
        let Transport::Tcp { sequence: start, data: 1.. } = packet.transport else { return false };
        let holds_start = |waiting: &Packet| match waiting.transport {
            Transport::Tcp { sequence, data } => start.wrapping_sub(sequence) < data,
            Transport::Udp => false,
        };
        self.has_seen(start) && self.packets.iter().any(holds_start)
    }

    fn has_seen(&self, sequence: u32) -> bool {
        self.sequence_end.is_some_and(|end| sequence.wrapping_sub(end).cast_signed() < 0)
    }
}
