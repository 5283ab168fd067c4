//! The name node's methods in Hadoop's RPC, each with the function that answers it.

use std::pin::Pin;
use std::sync::Arc;

use prost::Message;
use rustc_hash::FxHashMap;
use tenantry_access::{Peer, Right};
use tenantry_hdfs::Result;
use tenantry_hdfs::calls::{self, Method};
use tenantry_hdfs::rpc::{Call, Handshake, Service};
use tenantry_hdfs::wire::ha_state::State;
use tenantry_hdfs::wire::{Boolean, HaState, List, Nothing, OnPath};
use tenantry_meter::Workflow;

use crate::caller::Caller;
use crate::namesystem::Namesystem as N;
use crate::retry_cache::CallId;
use crate::server::{Qos, Server};

type Reply = Pin<Box<dyn Future<Output = Result<Vec<u8>>> + Send>>;
type Handler = Box<dyn Fn(Arc<Server>, Caller, &Call) -> Result<Reply> + Send + Sync>;

struct Entry {
    right: Right,
    qos: Qos,
    handler: Handler,
}

pub struct Methods {
    server: Arc<Server>,
    entries: FxHashMap<&'static str, Entry>,
}

impl Methods {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, entries: FxHashMap::default() }
            .read(calls::BLOCK_STATISTICS, N::block_statistics)
            .read(calls::CONTENT_SUMMARY, N::content_summary)
            .read(calls::GET_XATTRS, N::get_xattrs)
            .read(calls::LIST_XATTRS, N::list_xattrs)
            .read(calls::LIST_NODES, N::list_nodes)
            .read(calls::LOCATE, N::locate)
            .read(calls::LOCATED_STATUS, N::located_status)
            .read(calls::QUOTA_USAGE, N::quota_usage)
            .read(calls::STATISTICS, N::statistics)
            .inline(calls::ACL, N::acl)
            .inline(calls::BLOCK_SIZE, N::block_size)
            .inline(calls::CHECK_ACCESS, N::check_access)
            .inline(calls::DEFAULTS, N::defaults)
            .inline(calls::IS_CLOSED, N::is_closed)
            .inline(calls::LINK_STATUS, N::status)
            .inline(calls::STATUS, N::status)
            // Clients ask these in passing, and "there is none" is the true answer.
            .inline(calls::DELEGATION_TOKEN, |_, _, _| Ok(Nothing {}))
            .inline(calls::ENCRYPTION_ZONE, |_, _, _| Ok(Nothing {}))
            .inline(calls::ERASURE_CODING, |_, _, _| Ok(Nothing {}))
            .inline(calls::ERASURE_CODING_STATISTICS, |_, _, _| Ok(Default::default()))
            .inline(calls::SLOW_NODES, |_, _, _| Ok(Default::default()))
            .inline(calls::ENCLOSING_ROOT, |_, _, _| Ok(OnPath { path: "/".into() }))
            // Only the leader answers reads, so no client has anything to catch up with.
            .inline(calls::MSYNC, |_, _, _| Ok(Nothing {}))
            // A data node checks all that it sends, and reports a bad replica itself. So a client's
            // word, which could mark a healthy one as corrupt, is not needed.
            .inline(calls::REPORT_BAD_BLOCKS, |_, _, _| Ok(Nothing {}))
            .write(calls::ABANDON_BLOCK, N::abandon_block)
            .write(calls::ADD_BLOCK, N::add_block)
            .write(calls::ADD_NODES, N::add_nodes)
            .write(calls::COMPLETE, N::complete)
            .write(calls::FLUSH, N::flush)
            .write(calls::MAKE_DIRECTORIES, N::make_directories)
            .write(calls::MODIFY_ACL, N::modify_acl)
            .write(calls::NEW_STAMP, N::give_stamp)
            .write(calls::RECOVER_LEASE, N::recover_lease)
            .write(calls::REMOVE_ACL, N::remove_acl)
            .write(calls::REMOVE_ACL_ENTRIES, N::remove_acl_entries)
            .write(calls::REMOVE_DEFAULT_ACL, N::remove_default_acl)
            .write(calls::SET_ACL, N::set_acl)
            .write(calls::SET_OWNER, N::set_owner)
            .write(calls::SET_PERMISSION, N::set_permission)
            .write(calls::SET_QUOTA, N::set_quota)
            .write(calls::SET_REPLICATION, N::set_replication)
            .write(calls::SET_TIMES, N::set_times)
            .write(calls::TRUNCATE, N::truncate)
            .write(calls::UPDATE_PIPELINE, N::update_pipeline)
            .once(calls::APPEND, N::append)
            .once(calls::CONCAT, N::concat)
            .once(calls::CREATE, N::create)
            .once(calls::DELETE, N::delete)
            .once(calls::REMOVE_XATTR, N::remove_xattr)
            .once(calls::RENAME, N::rename)
            .once(calls::RENAME_STRICTLY, N::rename_strictly)
            .once(calls::SET_XATTR, N::set_xattr)
            .write_in(Qos::Protected, Right::Write, calls::RENEW_LEASE, N::renew_lease)
            // Anybody may ask which mode it is.
            .write_in(Qos::Client, Right::Read, calls::SET_SAFE_MODE, N::set_safe_mode)
            .add(Qos::Client, Right::Read, calls::LIST, list)
            .add(Qos::Client, Right::Operate, calls::SAVE, async |server, caller, _, Nothing {}| {
                caller.require_operator("save the namespace")?;
                server.save().await.map(|()| Boolean { result: true }.encode_to_vec())
            })
            .add(Qos::Reports, Right::Read, calls::HA_STATE, async |server, _, _, Nothing {}| {
                let state =
                    if server.require_lead().is_ok() { State::Active } else { State::Standby };
                Ok(HaState { state: state.into() }.encode_to_vec())
            })
    }

    fn read<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: Method<Q, A>,
        query: fn(&N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.add(Qos::Client, Right::Read, method, move |server, caller, _, request| async move {
            Ok(server.read(move |state| query(state, &caller, request)).await?.encode_to_vec())
        })
    }

    fn inline<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: Method<Q, A>,
        query: fn(&N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.add(Qos::Client, Right::Read, method, move |server, caller, _, request| async move {
            Ok(server.inline(move |state| query(state, &caller, request)).await?.encode_to_vec())
        })
    }

    /// A change that does no harm if it is repeated.
    fn write<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: Method<Q, A>,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.write_in(Qos::Client, Right::Write, method, change)
    }

    fn write_in<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        qos: Qos,
        right: Right,
        method: Method<Q, A>,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.add(qos, right, method, move |server, caller, _, request| async move {
            Ok(server
                .write(qos, move |state| change(state, &caller, request))
                .await?
                .encode_to_vec())
        })
    }

    /// A change whose repetition gets the first reply again.
    fn once<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: Method<Q, A>,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.add(Qos::Client, Right::Write, method, move |server, caller, id, request| async move {
            let change = move |state: &mut N| {
                if let Some(reply) = id.and_then(|id| state.retry_cache.reply_to(id)) {
                    return Ok(reply.into());
                }
                let reply = change(state, &caller, request)?.encode_to_vec();
                id.into_iter().for_each(|id| state.remember_reply(id, &reply));
                Ok(reply)
            };
            server.write(Qos::Client, change).await
        })
    }

    fn add<Q: Message + Default, A, F: Future<Output = Result<Vec<u8>>> + Send + 'static>(
        mut self,
        qos: Qos,
        right: Right,
        method: Method<Q, A>,
        handle: impl Fn(Arc<Server>, Caller, Option<CallId>, Q) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = move |server, caller, call: &Call| -> Result<Reply> {
            let id = CallId::new(&call.header.client, call.header.call);
            Ok(Box::pin(handle(server, caller, id, Q::decode(&*call.body)?)))
        };
        self.entries.insert(method.name, Entry { right, qos, handler: Box::new(handler) });
        self
    }

    fn named_workflow(&self, caller: &Caller, call: &Call) -> Result<Option<Workflow>> {
        let context = call.header.context.as_ref();
        context.map_or(Ok(None), |context| self.server.users.workflow_in(caller, &context.text))
    }

    fn entry(&self, call: &Call) -> Result<&Entry> {
        self.entries.get(call.method.as_str()).ok_or_else(|| call.unsupported())
    }
}

/// A short listing runs inline, and a long one is queued by workflow at the handlers.
async fn list(
    server: Arc<Server>,
    caller: Caller,
    _: Option<CallId>,
    request: List,
) -> Result<Vec<u8>> {
    let attempt = move |state: &N| match state.is_short(&caller, &request) {
        true => state.list(&caller, &request).map(Ok),
        false => Ok(Err(move |state: &N| state.list(&caller, &request))),
    };
    match server.inline(attempt).await? {
        Ok(page) => Ok(page),
        Err(long) => server.read(long).await,
    }
}

impl Service for Methods {
    type Session = Caller;

    fn identify(&self, peer: &Peer, proof: Option<Vec<u8>>) -> Result<tenantry_access::Caller> {
        self.server.key.identify(peer, proof)
    }

    async fn open_session(&self, handshake: Handshake) -> Result<Caller> {
        let Handshake { user, caller: credential, peer, .. } = handshake;
        credential.require(Right::Read).and(credential.act_as(&user))?;
        Ok(Caller { user: self.server.users.find(&user).await?, ip: peer.ip, credential })
    }

    fn workflow(&self, caller: &Caller, call: &Call) -> Workflow {
        // A call that names another's is refused, at its caller's cost.
        let named = self.named_workflow(caller, call).ok().flatten();
        named.unwrap_or_else(|| caller.user.workflow.clone())
    }

    async fn admit(&self, caller: &Caller, call: &Call) -> Result<()> {
        if caller.credential.tenant().is_some() {
            self.named_workflow(caller, call)?;
        }
        let entry = self.entry(call);
        caller.credential.require(entry.as_ref().map_or(Right::Read, |entry| entry.right))?;
        match entry.map_or(Qos::Client, |entry| entry.qos) {
            Qos::Client => self.server.admit().await,
            Qos::Protected => self.server.require_lead(),
            Qos::Reports => Ok(()),
        }
    }

    async fn handle(&self, caller: &Caller, call: &Call) -> Result<Vec<u8>> {
        (self.entry(call)?.handler)(self.server.clone(), caller.clone(), call)?.await
    }

    async fn send_fairly(&self, send: impl Future<Output = Result<()>> + Send) -> Result<()> {
        match &self.server.fair_queue {
            Some(fair_queue) => fair_queue.send(send).await,
            None => send.await,
        }
    }
}
