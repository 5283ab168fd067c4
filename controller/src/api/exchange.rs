//! The stream on which an agent reports and is given its shares.

use tenantry_access::Right;
use tenantry_api::v1::fleet_server::Fleet;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::{DesiredState, Report};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::Api;
use super::access::authorize;
use crate::core::Event;

#[tonic::async_trait]
impl Fleet for Api {
    type ExchangeStream = BoxStream<DesiredState>;

    async fn exchange(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<BoxStream<DesiredState>>, Status> {
        let caller = authorize(&request, Right::Report)?.clone();
        let mut reports = request.into_inner();
        let Some(Report { part: Some(Part::Hello(host)) }) = reports.message().await? else {
            return Err(Status::invalid_argument("an agent's first report must be a hello"));
        };
        let connected = |reply| Event::AgentConnected { host, reply };
        let (agent, desired) = self.core.ask(connected).await?;

        let Self { core, stop, .. } = self.clone();
        tokio::spawn(async move {
            let relay = async {
                while let Ok(Some(report)) = reports.message().await {
                    // A part that only a later version knows is ignored.
                    if let Some(part) = report.part {
                        core.tell(Event::AgentReported(agent, part)).await.ok();
                    }
                }
            };
            tokio::select! {
                () = relay => {}
                () = caller.revocation() => {}
                () = stop.cancelled() => {}
            }
            core.tell(Event::AgentLeft(agent)).await
        });
        Ok(Response::new(Box::pin(WatchStream::from_changes(desired).map(Ok))))
    }
}
