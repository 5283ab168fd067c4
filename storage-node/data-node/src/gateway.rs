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
use tenantry_hdfs::web::{self, WebRequest};
use tenantry_hdfs::wire::Algorithm;
use tenantry_hdfs::{Key, Kind, Result, bail, calls, client_workflow};
use tenantry_service::Stop;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::Node;

/// For a client to read the next piece of a download.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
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
    let routes = web::routes(any(handle), move |req| {
        client_workflow(workflow_of(req, &key).ok().flatten().unwrap_or(req.user()))
    });
    web::serve(port, Some(host), routes.with_state(node), Router::new(), stop).await
}

/// The name node's redirect says which workflow its rules give the user.
fn workflow_of<'a>(req: &'a WebRequest, key: &Key) -> Result<Option<&'a str>> {
    let (workflow, signature) = (req.text("workflow"), req.text("signature").unwrap_or_default());
    let is_allowed = req.caller.tenant().is_none()
        || workflow.is_none_or(|it| key.has_signed_redirect(req.user(), it, signature));
    let error = || Kind::Denied.because("the workflow is not the one that the name node has given");
    is_allowed.then_some(workflow).ok_or_else(error)
}

async fn handle(State(node): State<Arc<Node>>, req: WebRequest, body: Body) -> Result<Response> {
    let name_node = Connection::new(&node.name_nodes, calls::NAME_NODE, req.user())
        .for_daemon(&node.key)
        .for_workflow(workflow_of(&req, &node.key)?);
    let (permit, runtime) = (node.threads.take_for_tenant()?, Handle::current());
    let (reply, response) = oneshot::channel();
    node.threads.spawn(move || {
        let _permit = permit;
        let outcome = match (req.method.as_str(), req.operation.as_str()) {
            ("GET", "OPEN") => return download(name_node, &req, reply, &runtime),
            ("GET", "GETFILECHECKSUM") => checksum(name_node, &req.path),
            ("PUT", "CREATE") => create(name_node, &req)
                .and_then(|writer| upload(body, writer, &runtime))
                .map(|()| StatusCode::CREATED.into_response()),
            ("POST", "APPEND") => Writer::append(name_node, &req.path)
                .and_then(|writer| upload(body, writer, &runtime))
                .map(IntoResponse::into_response),
            _ => Err(req.unsupported()),
        };
        reply.send(outcome).ok();
    })?;
    response.await.map_err(|why| Kind::Io.because(why))?
}

fn create(mut name_node: Connection, req: &WebRequest) -> Result<Writer> {
    let flags = req.words("createflag", &CREATE_FLAGS)?;
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    let overwrite = req.flag("overwrite")? || has("OVERWRITE");
    if overwrite && has("APPEND") {
        bail!(Kind::BadParameter, "a create cannot both append and overwrite");
    }
    if has("APPEND") && name_node.status(&req.path)?.is_some() {
        return Writer::append(name_node, &req.path);
    }
    let layout = Layout {
        mode: Some(req.mode("permission")?.unwrap_or(0o644)),
        unmasked_mode: req.mode("unmaskedpermission")?,
        replication: req.value("replication")?,
        block_size: req.value("blocksize")?,
        overwrite,
        must_exist: !flags.is_empty() && !has("CREATE"),
        needs_parent: req.value("createparent")? == Some(false),
    };
    Writer::create(name_node, &req.path, layout)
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
    req: &WebRequest,
    reply: oneshot::Sender<Result<Response>>,
    runtime: &Handle,
) {
    let mut open = || {
        let (offset, length) = (req.value("offset")?.unwrap_or(0), req.value("length")?);
        let mut reader =
            Reader::open(&mut name_node, &req.path)?.part(offset, length.unwrap_or(u64::MAX))?;
        // Until the response has begun, a failure can still be sent as an error.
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
        if runtime.block_on(pieces.send_timeout(Ok(piece), TIMEOUT)).is_err() {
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
