//! The ends of connections that have carried replies, from `bpf/calls.h`.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::Owner;
use crate::layout::{self, CALL_IS_LOCAL, CALL_SERVER, HASH_FACTOR};
use crate::shared::SharedArray;

/// One end of a TCP or Unix connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallEnd {
    /// The same at the other end, also on another host.
    pub connection: u64,
    /// Whether this end has accepted the connection.
    pub is_server: bool,
    /// Who uses it.
    pub owner: Owner,
}

impl CallEnd {
    /// Whether the other end is on this host. The number may then be made from kernel addresses,
    /// and must stay here.
    pub fn is_local(&self) -> bool {
        self.connection & CALL_IS_LOCAL != 0
    }
}

pub(crate) fn take(ends: &SharedArray<layout::CallEnd>) -> Vec<CallEnd> {
    let take = |slot: usize| {
        let field = |offset| ends.field(slot, offset);
        let connection = field(offset_of!(layout::CallEnd, connection)).load(Acquire);
        (connection != 0).then_some(())?;
        let owner = field(offset_of!(layout::CallEnd, owner)).load(Acquire);
        let check = field(offset_of!(layout::CallEnd, check)).load(Acquire);
        field(offset_of!(layout::CallEnd, connection)).store(0, Release);
        // Otherwise two writers have met in the slot.
        (check == connection ^ owner.wrapping_mul(HASH_FACTOR)).then_some(())?;
        Some(CallEnd {
            connection,
            is_server: slot % 2 == CALL_SERVER,
            owner: Owner::decode(owner),
        })
    };
    (0..ends.len()).filter_map(take).collect()
}
