//! WebHDFS's operations on bytes. For these the data node is a client of the store like any other.

use std::io::{BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use md5::{Digest, Md5};
use serde_json::json;
use tenantry_access::Port;
use tenantry_hdfs::client::{Layout, Reader, Writer};
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::web::{self, Order};
use tenantry_hdfs::wire::Algorithm;
use tenantry_hdfs::{Key, Kind, Result, calls, claimed};
use tenantry_service::Stop;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::Node;

/// For a client to take more.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
/// Hadoop's. Only the first three change what a file holds, and the others are ignored.
const CREATE_FLAGS: [&str; 10] = [
    "CREATE",
    "OVERWRITE",
    "APPEND",
    "SYNC_BLOCK",
    "LAZY_PERSIST",
    "NEW_BLOCK",
    "NO_LOCAL_WRITE",
    "SHOULD_REPLICATE",
    "IGNORE_CLIENT_LOCALITY",
    "NO_LOCAL_RACK",
];

pub async fn serve(port: Port, host: String, node: Arc<Node>, stop: Stop) -> anyhow::Result<()> {
    let key = node.key.clone();
    let routes = web::routes(any(answer), move |order| {
        claimed(workflow_of(order, &key).ok().flatten().unwrap_or(order.user()))
    });
    web::serve(port, Some(host), routes.with_state(node), Router::new(), stop).await
}

/// The name node's redirect says which workflow its rules give the user.
fn workflow_of<'a>(order: &'a Order, key: &Key) -> Result<Option<&'a str>> {
    let (workflow, signature) =
        (order.text("workflow"), order.text("signature").unwrap_or_default());
    let is_allowed = order.caller.tenant().is_none()
        || workflow.is_none_or(|it| key.has_signed_redirect(order.user(), it, signature));
    let refusal =
        || Kind::Denied.because("the workflow is not the one that the name node has given");
    is_allowed.then_some(workflow).ok_or_else(refusal)
}

async fn answer(State(node): State<Arc<Node>>, order: Order, body: Body) -> Result<Response> {
    let name_node = Connection::new(&node.name_nodes, calls::NAME_NODE, order.user())
        .for_daemon(&node.key)
        .for_workflow(workflow_of(&order, &node.key)?);
    let (seat, runtime) = (node.seats.take_for_tenant()?, Handle::current());
    let (reply, response) = oneshot::channel();
    node.seats.spawn(move || {
        let _seat = seat;
        let outcome = match (order.method.as_str(), order.operation.as_str()) {
            ("GET", "OPEN") => return download(name_node, &order, reply, &runtime),
            ("GET", "GETFILECHECKSUM") => checksum(name_node, &order.path),
            ("PUT", "CREATE") => create(name_node, &order)
                .and_then(|writer| upload(body, writer, &runtime))
                .map(|()| StatusCode::CREATED.into_response()),
            ("POST", "APPEND") => Writer::append(name_node, &order.path)
                .and_then(|writer| upload(body, writer, &runtime))
                .map(IntoResponse::into_response),
            _ => Err(order.unsupported()),
        };
        reply.send(outcome).ok();
    })?;
    response.await.map_err(|why| Kind::Io.because(why))?
}

fn create(mut name_node: Connection, order: &Order) -> Result<Writer> {
    let flags = order.words("createflag", &CREATE_FLAGS)?;
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    let overwrite = order.flag("overwrite")? || has("OVERWRITE");
    if overwrite && has("APPEND") {
        return Err(Kind::BadParameter.because("a create cannot both append and overwrite"));
    }
    if has("APPEND") && name_node.status(&order.path)?.is_some() {
        return Writer::append(name_node, &order.path);
    }
    let layout = Layout {
        mode: Some(order.mode("permission")?.unwrap_or(0o644)),
        unmasked_mode: order.mode("unmaskedpermission")?,
        replication: order.value("replication")?,
        block_size: order.value("blocksize")?,
        overwrite,
        must_exist: !flags.is_empty() && !has("CREATE"),
        needs_parent: order.value("createparent")? == Some(false),
    };
    Writer::create(name_node, &order.path, layout)
}

/// If the client breaks off, the file is closed with what has come, as in HDFS.
fn upload(body: Body, mut writer: Writer, runtime: &Handle) -> Result<()> {
    let mut pieces = body.into_data_stream();
    let outcome = loop {
        match runtime.block_on(pieces.next()) {
            Some(Ok(piece)) => writer.write_all(&piece)?,
            Some(Err(why)) => {
                break Err(Kind::Io.because(format!("the upload has broken off: {why}")));
            }
            None => break Ok(()),
        }
    };
    writer.close().and(outcome)
}

fn download(
    mut name_node: Connection,
    order: &Order,
    reply: oneshot::Sender<Result<Response>>,
    runtime: &Handle,
) {
    let mut open = || {
        let (offset, length) = (order.value("offset")?.unwrap_or(0), order.value("length")?);
        let mut reader =
            Reader::open(&mut name_node, &order.path)?.part(offset, length.unwrap_or(u64::MAX))?;
        // So far a failure can still be told in words.
        reader.fill_buf()?;
        Ok(reader)
    };
    let mut reader = match open() {
        Ok(reader) => reader,
        Err(why) => return drop(reply.send(Err(why))),
    };
    let (pieces, stream) = mpsc::channel::<Result<Bytes>>(2);
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, reader.remaining().to_string()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
    ];
    reply.send(Ok((headers, Body::from_stream(ReceiverStream::new(stream))).into_response())).ok();
    // A reply that ends early falls short of its length, which every client notices.
    while let Ok(piece @ [_, ..]) = reader.fill_buf() {
        let piece = Bytes::copy_from_slice(piece);
        reader.consume(piece.len());
        if runtime.block_on(pieces.send_timeout(Ok(piece), PATIENCE)).is_err() {
            return;
        }
    }
}

/// Hadoop's checksum of a file: the MD5 of its blocks' digests.
fn checksum(mut name_node: Connection, path: &str) -> Result<Response> {
    let digests = name_node
        .locate(path)?
        .blocks
        .iter()
        .map(|block| block.digest())
        .collect::<Result<Vec<_>>>()?;
    let first = digests.first().cloned().unwrap_or_default();
    let chunks = if digests.len() > 1 { first.chunks } else { 0 };
    // Hadoop hashes the whole of a buffer that starts at 32 bytes and doubles.
    let mut all: Vec<u8> = digests.into_iter().flat_map(|digest| digest.md5).collect();
    all.resize(all.len().next_power_of_two().max(32), 0);
    let bytes =
        [&first.chunk_size.to_be_bytes()[..], &chunks.to_be_bytes(), &Md5::digest(all)].concat();
    let crc = if first.algorithm() == Algorithm::Crc32c { "CRC32C" } else { "CRC32" };
    let algorithm = format!("MD5-of-{chunks}MD5-of-{}{crc}", first.chunk_size);
    let checksum =
        json!({"algorithm": algorithm, "length": bytes.len(), "bytes": hex::encode(bytes)});
    Ok(Json(json!({"FileChecksum": checksum})).into_response())
}
