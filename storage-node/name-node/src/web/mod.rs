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
use tenantry_access::Port;
use tenantry_hdfs::{Kind, Result, web};
use tenantry_service::Stop;

use crate::shell::Shell;

pub async fn serve(
    port: Port,
    advertised: Option<String>,
    shell: Arc<Shell>,
    stop: Stop,
) -> anyhow::Result<()> {
    stop.run_until_cancelled(shell.journal.settled()).await;
    let mapper = shell.clone();
    let webhdfs =
        web::routes(any(webhdfs::answer), move |order| mapper.users.workflow(order.user()));
    let pages = Router::new().route("/", get(show_page)).route("/metrics", get(show_metrics));
    let for_peers = shell.journal.routes_for_peers();
    let guarded = webhdfs.merge(pages).merge(shell.journal.routes()).with_state(shell);
    web::serve(port, advertised, guarded, for_peers, stop).await
}

async fn show_page(State(shell): State<Arc<Shell>>) -> Result<Html<String>> {
    shell.require_lead()?;
    let (overview, nodes) =
        shell.read(|it| Ok((it.overview(), it.nodes().collect::<Vec<_>>()))).await?;
    Ok(Html(page::render(&overview, &nodes)))
}

async fn show_metrics(State(shell): State<Arc<Shell>>) -> Result<String> {
    let mut page = shell.journal.metrics().map_err(|why| Kind::Io.because(why))?;
    if shell.require_lead().is_ok() {
        page += &metrics::render(&shell.read(|namesystem| Ok(namesystem.overview())).await?)?;
    }
    Ok(page)
}
