//! `ApplicationMasterProtocol`.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenantry_hdfs::Result;
use tenantry_hdfs::rpc::Call;
use tenantry_yarn::hadoop::{AttemptId, Tokens, wire};
use tenantry_yarn::messages::FinalStatus;
use tenantry_yarn::status::Endpoint;

use crate::cluster::{Allocation, START_TIMEOUT};
use crate::core::Event;
use crate::web::Server;

/// The master whose token the connection has shown.
pub struct Master {
    pub server: Arc<Server>,
    pub tokens: Arc<Tokens>,
    pub attempt: AttemptId,
}

impl Master {
    pub async fn handle(&self, call: &Call) -> Result<Vec<u8>> {
        match call.method.as_str() {
            "registerApplicationMaster" => call.answer(|it| self.register(it)).await,
            "allocate" => call.answer(|it| self.allocate(it)).await,
            "finishApplicationMaster" => call.answer(|it| self.finish(it)).await,
            _ => Err(call.unsupported()),
        }
    }

    async fn register(&self, request: wire::Register) -> Result<wire::Registered> {
        let wire::Register { host, rpc_port, tracking_url } = request;
        let endpoint = Endpoint { host, rpc_port, tracking_url };
        self.server.core.ask(|reply| Event::RegisterMaster(self.attempt, endpoint, reply)).await
    }

    async fn allocate(&self, request: wire::Allocate) -> Result<wire::Allocated> {
        let event = |reply| Event::AllocateForYarn(self.attempt, request.into(), reply);
        let (allocation, epoch) = self.server.core.ask(event).await?;
        let Allocation { mut reply, grants, user, workflow, submitted_ms } = allocation;
        for (container, request) in &grants {
            let grant = wire::ContainerIdentifier {
                id: (&container.id).into(),
                node: container.node.clone(),
                user: user.clone(),
                size: container.resources.into(),
                expires: (container.granted_ms + START_TIMEOUT.as_millis() as u64).cast_signed(),
                epoch,
                workflow: workflow.clone(),
                submitted: submitted_ms,
            };
            reply.granted.push(wire::Container {
                id: grant.id,
                node: wire::NodeId::of(&grant.node),
                size: grant.size,
                priority: wire::Priority { value: request.priority },
                token: self.tokens.for_container(&grant),
                request_id: request.id,
                node_http_address: grant.node,
            });
        }
        for node in BTreeSet::from_iter(grants.iter().map(|(container, _)| &container.node)) {
            let token = self.tokens.for_node(self.attempt, node);
            reply
                .node_tokens
                .push(wire::allocated::NodeToken { node: wire::NodeId::of(node), token });
        }
        Ok(reply)
    }

    async fn finish(&self, request: wire::Finish) -> Result<wire::Finished> {
        let final_status = match (request.status(), request.diagnostics.trim()) {
            (wire::FinalStatus::Succeeded | wire::FinalStatus::Ended, _) => FinalStatus::Succeeded,
            (wire::FinalStatus::Killed, _) => FinalStatus::Killed,
            (_, "") => FinalStatus::Failed("its master has given no reason".into()),
            // Other users see only a failure's first line, and this can quote a task's data.
            (_, why) => FinalStatus::Failed(format!("its master has given up, and said:\n{why}")),
        };
        self.server
            .core
            .ask(|reply| Event::FinishMaster(self.attempt, final_status, reply))
            .await?;
        Ok(wire::Finished { is_unregistered: true })
    }
}
