//! The agent's socket, through which root attaches work to workflows and splits servers.

use tenantry_api::v1::agent_server::{Agent, AgentServer};
use tenantry_api::v1::{
    AttachReply, AttachRequest, DescribeRequest, Host, SplitReply, SplitRequest,
};
use tenantry_service::Stop;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::call_queue::{self, Reply};

pub type Call = (AttachRequest, Reply<AttachReply>);

pub struct Local {
    pub host: Host,
    pub calls: mpsc::Sender<Call>,
    pub splits: call_queue::Sender<SplitRequest, SplitReply>,
}

impl Local {
    pub async fn serve(self, listener: UnixListener, stop: Stop) -> anyhow::Result<()> {
        let server = Server::builder()
            .serve_with_incoming(AgentServer::new(self), UnixListenerStream::new(listener));
        Ok(stop.run_until_cancelled(server).await.unwrap_or(Ok(()))?)
    }
}

#[tonic::async_trait]
impl Agent for Local {
    async fn describe(&self, _: Request<DescribeRequest>) -> Result<Response<Host>, Status> {
        Ok(Response::new(self.host.clone()))
    }

    async fn attach(
        &self,
        request: Request<AttachRequest>,
    ) -> Result<Response<AttachReply>, Status> {
        ask_engine(&self.calls, request).await
    }

    async fn split(&self, request: Request<SplitRequest>) -> Result<Response<SplitReply>, Status> {
        ask_engine(&self.splits, request).await
    }
}

async fn ask_engine<Q, A>(
    calls: &call_queue::Sender<Q, A>,
    request: Request<Q>,
) -> Result<Response<A>, Status> {
    let stopping = || Status::unavailable("the agent is stopping");
    let (reply, answer) = oneshot::channel();
    calls.send((request.into_inner(), reply)).await.map_err(|_| stopping())?;
    let outcome = answer.await.map_err(|_| stopping())?;
    outcome.map(Response::new).map_err(|error| Status::failed_precondition(format!("{error:#}")))
}
