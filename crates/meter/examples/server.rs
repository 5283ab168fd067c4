//! A file server that many tenants share. Each line that adopts the meter ends in `// meter`.
//!
//! ```sh
//! cargo run -p tenantry-meter --features axum --example server -- 127.0.0.1:8080 FOLDER
//! curl -T big.iso -H 'baggage: tenantry.workflow=etl' http://127.0.0.1:8080/1
//! ```

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use tenantry_meter::spawn_blocking; // meter
use tenantry_meter::{ControlPoint, Listener, ServerLayer, Wire}; // meter
use tokio::net::TcpListener;

const MAX_FILE_BYTES: usize = 64 << 20;

type Outcome<T> = Result<T, (StatusCode, String)>;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (address, folder) =
        arguments.next().zip(arguments.next()).context("give ADDRESS FOLDER")?;
    tenantry_meter::start("files")?; // meter
    tenantry_meter::problem().inspect(|why| eprintln!("not metered yet: {why}")); // meter

    let app = axum::Router::new()
        .route("/{number}", get(download).put(upload))
        .layer(DefaultBodyLimit::max(MAX_FILE_BYTES))
        .layer(ServerLayer::new().throttled_at(ControlPoint::operations("files.request"))) // meter
        .with_state(PathBuf::from(folder));
    let listener = Listener::from(TcpListener::bind(address).await?); // meter
    axum::serve(listener, app.into_make_service_with_connect_info::<Wire>()).await?; // meter
    Ok(())
}

async fn download(State(folder): State<PathBuf>, Path(number): Path<u64>) -> Outcome<Vec<u8>> {
    on_disk(move || std::fs::read(folder.join(number.to_string()))).await
}

async fn upload(
    State(folder): State<PathBuf>,
    Path(number): Path<u64>,
    data: Bytes,
) -> Outcome<()> {
    on_disk(move || {
        let mut file = File::create(folder.join(number.to_string()))?;
        file.write_all(&data)?;
        file.sync_data()
    })
    .await
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Outcome<T> {
    let outcome = spawn_blocking(work).await.unwrap_or_else(|panic| Err(panic.into()));
    outcome.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => (StatusCode::NOT_FOUND, error.to_string()),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    })
}
