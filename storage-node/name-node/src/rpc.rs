//! The name node's RPC methods, each with the function that answers it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use prost::Message;
use tenantry_hdfs::calls::{self, Method};
use tenantry_hdfs::rpc::{Call, Service};
use tenantry_hdfs::wire::{Nothing, Verdict};
use tenantry_hdfs::{Kind, Result, system};
use tenantry_meter::Workflow;

use crate::caller::Caller;
use crate::namesystem::Namesystem as N;
use crate::retries::CallId;
use crate::shell::{Lane, Shell};

type Reply = Pin<Box<dyn Future<Output = Result<Vec<u8>>> + Send>>;
type Handler = Box<dyn Fn(Arc<Shell>, Caller, &Call) -> Result<Reply> + Send + Sync>;

pub struct Methods {
    shell: Arc<Shell>,
    handlers: HashMap<&'static str, Handler>,
    protected: Vec<&'static str>,
    heartbeats: Workflow,
}

impl Methods {
    pub fn new(shell: Arc<Shell>) -> Self {
        Self {
            shell,
            handlers: HashMap::new(),
            protected: Vec::new(),
            heartbeats: system("heartbeats"),
        }
        .read(calls::CONTENT_SUMMARY, N::content_summary)
        .read(calls::LIST, N::list)
        .read(calls::LIST_NODES, N::list_nodes)
        .read(calls::LOCATE, N::locate)
        .read(calls::LOCATED_STATUS, N::located_status)
        .read(calls::QUOTA_USAGE, N::quota_usage)
        .read(calls::STATISTICS, N::statistics)
        .glance(calls::BLOCK_SIZE, N::block_size)
        .glance(calls::CHECK_ACCESS, N::check_access)
        .glance(calls::DEFAULTS, N::defaults)
        .glance(calls::IS_CLOSED, N::is_closed)
        .glance(calls::LINK_STATUS, N::status)
        .glance(calls::STATUS, N::status)
        // Clients ask these in passing, and "there is none" is the true answer.
        .glance(calls::DELEGATION_TOKEN, |_, _, _| Ok(Nothing {}))
        .glance(calls::ENCRYPTION_ZONE, |_, _, _| Ok(Nothing {}))
        .glance(calls::ERASURE_CODING, |_, _, _| Ok(Nothing {}))
        // A data node checks all that it sends, and reports a bad replica itself. So a client's
        // word, which could condemn a sound one, is not needed.
        .glance(calls::REPORT_BAD_BLOCKS, |_, _, _| Ok(Nothing {}))
        .write(calls::ABANDON_BLOCK, N::abandon_block)
        .write(calls::ADD_BLOCK, N::add_block)
        .write(calls::ADD_NODES, N::add_nodes)
        .write(calls::COMPLETE, N::complete)
        .write(calls::DECOMMISSION, N::decommission)
        .write(calls::FLUSH, N::flush)
        .write(calls::MAKE_DIRECTORIES, N::make_directories)
        .write(calls::NEW_STAMP, N::give_stamp)
        .write(calls::RECOVER_LEASE, N::recover_lease)
        .write(calls::SET_OWNER, N::set_owner)
        .write(calls::SET_PERMISSION, N::set_permission)
        .write(calls::SET_QUOTA, N::set_quota)
        .write(calls::SET_REPLICATION, N::set_replication)
        .write(calls::SET_SAFE_MODE, N::set_safe_mode)
        .write(calls::SET_TIMES, N::set_times)
        .write(calls::TRUNCATE, N::truncate)
        .write(calls::UPDATE_PIPELINE, N::update_pipeline)
        .once(calls::APPEND, N::append)
        .once(calls::CONCAT, N::concat)
        .once(calls::CREATE, N::create)
        .once(calls::DELETE, N::delete)
        .once(calls::RENAME, N::rename)
        .once(calls::RENAME_STRICTLY, N::rename_strictly)
        .protected(calls::REGISTER, N::register)
        .protected(calls::RENEW_LEASE, N::renew_lease)
        .protected(calls::REPORT, N::report)
        .add(calls::SAVE, async |shell, caller, _, Nothing {}| {
            caller.user.require_super("save the namespace")?;
            shell.save().await.map(|()| Verdict { result: true }.encode_to_vec())
        })
    }

    fn read<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: Method<Q, A>,
        query: fn(&N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.add(method, move |shell, caller, _, request| async move {
            Ok(shell.read(move |state| query(state, &caller, request)).await?.encode_to_vec())
        })
    }

    fn glance<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: Method<Q, A>,
        query: fn(&N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.add(method, move |shell, caller, _, request| async move {
            Ok(shell.glance(move |state| query(state, &caller, request)).await?.encode_to_vec())
        })
    }

    /// A change that does no harm if it is repeated.
    fn write<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: Method<Q, A>,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.write_in(Lane::Client, method, change)
    }

    fn protected<Q: Message + Default + 'static, A: Message + 'static>(
        mut self,
        method: Method<Q, A>,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.protected.push(method.name);
        self.write_in(Lane::Protected, method, change)
    }

    fn write_in<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        lane: Lane,
        method: Method<Q, A>,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
    ) -> Self {
        self.add(method, move |shell, caller, _, request| async move {
            Ok(shell
                .write(lane, move |state| change(state, &caller, request))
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
        self.add(method, move |shell, caller, id, request| async move {
            let change = move |state: &mut N| {
                if let Some(reply) = id.and_then(|id| state.retries.reply_to(id)) {
                    return Ok(reply.clone());
                }
                let reply = change(state, &caller, request)?.encode_to_vec();
                if let Some(id) = id.filter(|_| state.has_changed()) {
                    state.retries.remember(id, reply.clone(), state.now.instant);
                }
                Ok(reply)
            };
            shell.write(Lane::Client, change).await
        })
    }

    fn add<Q: Message + Default, A, F: Future<Output = Result<Vec<u8>>> + Send + 'static>(
        mut self,
        method: Method<Q, A>,
        answer: impl Fn(Arc<Shell>, Caller, Option<CallId>, Q) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = move |shell, caller, call: &Call| -> Result<Reply> {
            Ok(Box::pin(answer(shell, caller, CallId::of(&call.header), Q::decode(&*call.body)?)))
        };
        self.handlers.insert(method.name, Box::new(handler));
        self
    }
}

impl Service for Methods {
    type Session = Caller;

    async fn greet(&self, user: String, ip: IpAddr) -> Result<Caller> {
        Ok(Caller { user: self.shell.users.find(&user).await?, ip })
    }

    fn workflow(&self, caller: &Caller, call: &Call) -> Workflow {
        if [calls::REGISTER.name, calls::REPORT.name].contains(&call.method.as_str()) {
            return self.heartbeats.clone();
        }
        caller.user.workflow_in(call.header.context.as_ref().map(|context| context.text.as_str()))
    }

    async fn admit(&self, call: &Call) -> Result<()> {
        if self.protected.contains(&call.method.as_str()) {
            Ok(())
        } else {
            self.shell.admit().await
        }
    }

    async fn answer(&self, caller: &Caller, call: &Call) -> Result<Vec<u8>> {
        let unknown = || Kind::NoSuchMethod.because(format!("{} is not supported", call.method));
        let handler = self.handlers.get(call.method.as_str()).ok_or_else(unknown)?;
        handler(self.shell.clone(), caller.clone(), call)?.await
    }

    async fn in_turn(&self, send: impl Future<Output = Result<()>> + Send) -> Result<()> {
        match &self.shell.turns {
            Some(turns) => turns.take(send).await,
            None => send.await,
        }
    }
}
