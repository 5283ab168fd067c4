//! YARN's RPC. A connection with a master's token gets the `master` protocol, and any other the
//! `client` protocol.

mod client;
mod master;
mod reports;

use std::sync::Arc;

use prost::Message;
use tenantry_access::{Caller, Origin, Peer};
use tenantry_hdfs::rpc::{Call, Handshake, Service, TokenKey};
use tenantry_hdfs::{Kind, Result, ensure};
use tenantry_yarn::ApiError;
use tenantry_yarn::hadoop::{MAX_CALL_BYTES, Tokens, wire};

use self::client::Client;
use self::master::Master;
use super::Server;

pub struct Protocols {
    server: Arc<Server>,
    tokens: Arc<Tokens>,
}

pub enum Session {
    Client(Client),
    Master(Master),
}

impl Protocols {
    pub fn new(server: Arc<Server>) -> Self {
        Self { tokens: Tokens::derive(&server.secret).into(), server }
    }
}

impl Service for Protocols {
    type Session = Session;

    const MAX_FRAME_BYTES: u32 = MAX_CALL_BYTES;

    fn identify(&self, peer: &Peer, _: Option<Vec<u8>>) -> Result<Caller> {
        Ok(Caller::submitter(peer)?)
    }

    fn token_key(&self) -> Option<&TokenKey> {
        Some(&self.tokens.master_key)
    }

    async fn open_session(&self, handshake: Handshake) -> Result<Session> {
        let (Handshake { user, caller, peer, token }, server) = (handshake, self.server.clone());
        if let Some(token) = token {
            let attempt = wire::AttemptIdentifier::decode(&*token)?.attempt.into();
            return Ok(Session::Master(Master { server, tokens: self.tokens.clone(), attempt }));
        }
        ensure!(
            server.allow_remote_yarn || !matches!(peer.origin, Origin::Remote),
            Kind::Denied,
            "YARN's RPC does not prove who calls from another host; submit from the resource \
             manager's host, or give it --allow-remote-yarn if you trust everybody who can reach it"
        );
        Ok(Session::Client(Client { server, caller, user }))
    }

    async fn handle(&self, session: &Session, call: &Call) -> Result<Vec<u8>> {
        self.server.journal.require_lead().map_err(ApiError::standby)?;
        let concurrency = &self.server.concurrency;
        match session {
            Session::Client(client) => {
                let _permit = concurrency.acquire(client.caller.name().unwrap_or_default()).await;
                client.handle(call).await
            }
            Session::Master(master) => {
                let _permit = concurrency.acquire(&master.attempt.application.to_string()).await;
                master.handle(call).await
            }
        }
    }
}
