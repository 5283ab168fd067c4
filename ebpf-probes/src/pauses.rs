//! The backends that `bpf/pg_pause.h` has stopped, and the threads that `bpf/mysql_pause.h` wants
//! frozen.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};

use crate::Owner;
use crate::layout::{
    PAUSE_THREAD, PAUSED_GOT_NOTICE, PAUSED_IN_REQUEST, PAUSED_IS_ENDING, PauseEvent,
};

/// What has happened to a backend or a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseKind {
    /// It has stopped with a request just read, outside any transaction.
    BeforeRequest,
    /// It has stopped in the middle of a long request.
    InRequest,
    /// While it was stopped, it was told to end or to cancel its query.
    IsEnding,
    /// While it was stopped, another process has sent it a notice, and may wait for it.
    GotNotice,
    /// The thread is in a long query, and still runs.
    LongQuery,
}

/// An event for a backend or a thread whose tenant is in debt.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// What it is.
    pub kind: PauseKind,
    /// In the host's PID namespace.
    pub thread: u32,
    /// Its server and its tenant.
    pub owner: Owner,
}

/// The ring buffer of those events. Its descriptor is readable while it has one.
pub struct Pauses(pub(crate) RingBuf<MapData>);

impl Pauses {
    /// The oldest that has not been read.
    pub fn next_event(&mut self) -> Option<Pause> {
        let PauseEvent { kind, thread, owner } = bytemuck::pod_read_unaligned(&self.0.next()?);
        let kind = match kind {
            PAUSED_IN_REQUEST => PauseKind::InRequest,
            PAUSED_IS_ENDING => PauseKind::IsEnding,
            PAUSED_GOT_NOTICE => PauseKind::GotNotice,
            PAUSE_THREAD => PauseKind::LongQuery,
            _ => PauseKind::BeforeRequest,
        };
        Some(Pause { kind, thread: thread as u32, owner: Owner::decode(owner) })
    }
}

impl AsFd for Pauses {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
