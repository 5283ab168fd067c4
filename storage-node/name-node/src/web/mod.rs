//! The name node's HTTP port: WebHDFS, metrics and a status page.

mod attributes;
mod json;
mod metrics;
mod page;
mod webhdfs;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Html;
use axum::routing::{any, get};
use tenantry_access::{Caller, Port};
use tenantry_api::masters::STORE_HEALTH;
use tenantry_api::v1::StoreHealth;
use tenantry_hdfs::{Kind, Result, web};
use tenantry_service::Stop;

use crate::server::Server;

pub async fn serve(
    port: Port,
    advertised: Option<String>,
    server: Arc<Server>,
    stop: Stop,
) -> anyhow::Result<()> {
    stop.run_until_cancelled(server.journal.ready()).await;
    let mapper = server.clone();
    let webhdfs = web::routes(any(webhdfs::handle), move |req| mapper.users.workflow(req.user()));
    let pages = Router::new().route("/", get(show_page)).route("/metrics", get(show_metrics));
    let pages = pages.merge(STORE_HEALTH.route(tenantry_rpc::caller, health));
    let for_peers = server.journal.routes_for_peers();
    let guarded = webhdfs.merge(pages).merge(server.journal.routes()).with_state(server);
    web::serve(port, advertised, guarded, for_peers, stop).await
}

async fn show_page(State(server): State<Arc<Server>>) -> Result<Html<String>> {
    server.require_lead()?;
    let (overview, nodes) =
        server.read(|it| Ok((it.overview(), it.nodes().collect::<Vec<_>>()))).await?;
    Ok(Html(page::render(&overview, &nodes)))
}

async fn health(server: Arc<Server>, _: Caller, (): ()) -> Result<StoreHealth> {
    server.require_lead()?;
    server.read(|namesystem| Ok(metrics::health(&namesystem.overview()))).await
}

async fn show_metrics(State(server): State<Arc<Server>>) -> Result<String> {
    let mut page = server.journal.metrics().map_err(|why| Kind::Io.because(why))?;
    if server.require_lead().is_ok() {
        page += &metrics::render(&server.read(|namesystem| Ok(namesystem.overview())).await?)?;
    }
    Ok(page)
}
