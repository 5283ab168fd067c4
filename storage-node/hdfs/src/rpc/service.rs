//! What a daemon provides to be served in Hadoop's RPC.

use std::sync::LazyLock;

use tenantry_access::{Caller, Peer};
use tenantry_meter::{Recorder, Workflow};

use super::{Call, TokenKey};
use crate::Result;

pub(super) const DEFAULT_MAX_FRAME_BYTES: u32 = 256 << 10;

static STORE_RUNTIME: LazyLock<Recorder> = LazyLock::new(|| Recorder::new("store.runtime"));

/// What a client has shown before its first call.
pub struct Handshake {
    /// The name that it gives. One that has a token gives none.
    pub user: String,
    /// What its connection proves.
    pub caller: Caller,
    /// Where it is.
    pub peer: Peer,
    /// The identifier of the token that it has proved to hold.
    pub token: Option<Vec<u8>>,
}

/// The methods behind a port.
pub trait Service: Send + Sync + 'static {
    /// What is known of a connection.
    type Session: Send + Sync;

    /// The largest call. It must be below 4 MiB, which is all that a connection may have under way.
    const MAX_FRAME_BYTES: u32 = DEFAULT_MAX_FRAME_BYTES;

    /// The resource that stands for the daemon's runtime. With many connections, calls queue there.
    fn runtime() -> &'static Recorder {
        &STORE_RUNTIME
    }

    /// Who is at the other end. The `proof` is what one of the store's daemons shows.
    fn identify(&self, peer: &Peer, _proof: Option<Vec<u8>>) -> Result<Caller> {
        Ok(Caller::by_connection(peer)?)
    }

    /// The key of the tokens that it takes, if any.
    fn token_key(&self) -> Option<&TokenKey> {
        None
    }

    /// Begins a connection.
    fn open_session(
        &self,
        handshake: Handshake,
    ) -> impl Future<Output = Result<Self::Session>> + Send;

    /// Whom a call is for. By default it is the daemon's own work.
    fn workflow(&self, _session: &Self::Session, _call: &Call) -> Workflow {
        Workflow::default()
    }

    /// Refuses a call that is not the caller's to make, and waits until the current workflow may make it.
    fn admit(
        &self,
        _session: &Self::Session,
        _call: &Call,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The encoded reply. This is cancelled if the client hangs up.
    fn handle(
        &self,
        session: &Self::Session,
        call: &Call,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send;

    /// Sends a reply, through the fair queue if there is one.
    fn send_fairly(
        &self,
        send: impl Future<Output = Result<()>> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        send
    }
}
