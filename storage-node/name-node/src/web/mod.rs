//! The name node's HTTP port: WebHDFS, metrics and a status page.

mod json;
mod metrics;
mod page;
mod webhdfs;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Html;
use axum::routing::{any, get};
use tenantry_hdfs::{Result, web};
use tokio::net::TcpListener;

use crate::shell::Shell;

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, shell: Arc<Shell>) {
    let mapper = shell.clone();
    let webhdfs =
        web::routes(any(webhdfs::answer), move |order| mapper.users.workflow(order.user()));
    let pages = Router::new().route("/", get(show_page)).route("/metrics", get(show_metrics));
    web::serve(listener, webhdfs.merge(pages).with_state(shell)).await;
}

async fn show_page(State(shell): State<Arc<Shell>>) -> Result<Html<String>> {
    let (overview, nodes) =
        shell.read(|it| Ok((it.overview(), it.nodes().collect::<Vec<_>>()))).await?;
    Ok(Html(page::render(&overview, &nodes)))
}

async fn show_metrics(State(shell): State<Arc<Shell>>) -> Result<String> {
    metrics::render(&shell.read(|namesystem| Ok(namesystem.overview())).await?)
}
