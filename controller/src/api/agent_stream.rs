//! The stream on which an agent reports, is given its shares, and answers queries.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use tenantry_access::Right;
use tenantry_api::v1::fleet_server::Fleet;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::{Command, Report, command};
use tenantry_usage::UnixMs;
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::Api;
use super::access::authorize;
use crate::agent_link::AgentLink;
use crate::core::Event;
use crate::validate::invalid;

fn now() -> UnixMs {
    tenantry_usage::unix_ms(SystemTime::now())
}

#[tonic::async_trait]
impl Fleet for Api {
    type FollowStream = BoxStream<Command>;

    async fn follow(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<BoxStream<Command>>, Status> {
        let caller = authorize(&request, Right::Report)?.clone();
        let mut reports = request.into_inner();
        let Some(Report { part: Some(Part::Hello(host)), unix_ms: sent_at, containers }) =
            reports.message().await?
        else {
            return Err(Status::invalid_argument("an agent's first report must be a hello"));
        };
        let (link, commands) =
            AgentLink::new(host.name.parse().map_err(|why| invalid("name", why))?, sent_at, now());
        let link = Arc::new(link);
        let containers = containers.unwrap_or_default();
        let connected =
            |reply| Event::AgentConnected { host, containers, link: link.clone(), reply };
        let (agent, desired) = self.core.ask(connected).await?;

        let (core, stop) = (self.core.clone(), self.stop.clone());
        let relay = tokio::spawn({
            let core = core.clone();
            async move {
                while let Ok(Some(Report { part, unix_ms, containers })) = reports.message().await {
                    link.on_message(unix_ms, now());
                    if let Some(containers) = containers {
                        _ = core.tell(Event::ContainersChanged(agent, containers)).await;
                    }
                    match part {
                        Some(Part::Answer(answer)) => link.on_answer(answer),
                        Some(part) => _ = core.tell(Event::AgentReported(agent, part)).await,
                        // A part that only a later version knows is ignored.
                        None => {}
                    }
                }
            }
        });
        // In a task of their own, these are not polled again for each report.
        tokio::spawn(async move {
            let abort = relay.abort_handle();
            tokio::select! {
                _ = relay => {}
                () = caller.revocation() => {}
                () = stop.cancelled() => {}
            }
            abort.abort();
            core.tell(Event::AgentLeft(agent)).await
        });

        // The stream ends with the desired states.
        let desired = WatchStream::from_changes(desired).map(|it| Some(command::Part::Desired(it)));
        let parts = stream::select(
            desired.chain(stream::iter([None])),
            ReceiverStream::new(commands).map(Some),
        );
        let parts = parts.take_while(|part| std::future::ready(part.is_some()));
        Ok(Response::new(Box::pin(parts.map(|part| Ok(Command { part })))))
    }
}
