//! The agent's socket, through which root attaches work to workflows.

use tenantry_api::v1::agent_server::{Agent, AgentServer};
use tenantry_api::v1::{AttachReply, AttachRequest, DescribeRequest, Host};
use tenantry_service::Stop;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

pub type Reply = oneshot::Sender<anyhow::Result<AttachReply>>;
pub type Call = (AttachRequest, Reply);

pub struct Local {
    pub host: Host,
    pub calls: mpsc::Sender<Call>,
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
        let stopping = || Status::unavailable("the agent is stopping");
        let (reply, answer) = oneshot::channel();
        self.calls.send((request.into_inner(), reply)).await.map_err(|_| stopping())?;
        let outcome = answer.await.map_err(|_| stopping())?;
        outcome
            .map(Response::new)
            .map_err(|error| Status::failed_precondition(format!("{error:#}")))
    }
}
