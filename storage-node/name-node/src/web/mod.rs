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

use crate::namesystem::Overview;
use crate::shell::Shell;

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, shell: Arc<Shell>) {
    let mapper = shell.clone();
    let webhdfs =
        web::routes(any(webhdfs::answer), move |order| mapper.users.workflow(order.user()));
    let pages = Router::new()
        .route("/", get(async |shell| overview(shell).await.map(|it| Html(page::render(&it)))))
        .route("/metrics", get(async |shell| metrics::render(&overview(shell).await?)));
    web::serve(listener, webhdfs.merge(pages).with_state(shell)).await;
}

async fn overview(State(shell): State<Arc<Shell>>) -> Result<Overview> {
    shell.read(|namesystem| Ok(namesystem.overview())).await
}
