//! The stream on which an agent reports and is given its shares.

use tenantry_api::v1::fleet_server::Fleet;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::{Orders, Report};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::Api;
use super::access::Writer;
use crate::core::Event;

#[tonic::async_trait]
impl Fleet for Api {
    type ExchangeStream = BoxStream<Orders>;

    async fn exchange(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<BoxStream<Orders>>, Status> {
        Writer::of(&request)?;
        let mut reports = request.into_inner();
        let Some(Part::Greeting(host)) = reports.message().await?.and_then(|report| report.part)
        else {
            return Err(Status::invalid_argument("an agent's first report is a greeting"));
        };
        let (agent, orders) = self.core.ask(|reply| Event::AgentConnected(host, reply)).await?;

        let Self { core, stop, .. } = self.clone();
        tokio::spawn(async move {
            while let Some(Ok(Some(report))) = stop.run_until_cancelled(reports.message()).await {
                // A part that only a later version knows is passed over.
                if let Some(part) = report.part {
                    core.tell(Event::AgentReported(agent, part)).await?;
                }
            }
            core.tell(Event::AgentLeft(agent)).await
        });
        Ok(Response::new(Box::pin(WatchStream::from_changes(orders).map(Ok))))
    }
}
