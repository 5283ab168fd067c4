//! The shuffle service of MapReduce in Java: `GET /mapOutput?job=&reduce=&map=a,b`.
//!
//! A map leaves `output/ATTEMPT/file.out` in its application's shared folder. The `.index` beside it has
//! three numbers for each reducer: where its segment starts, its length uncompressed, and its length.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use axum::extract::{ConnectInfo, Query, State};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use serde::Deserialize;
use tenantry_meter::Wire;
use tenantry_yarn::hadoop::wire::NodeId;
use tenantry_yarn::hadoop::writable::{put_bytes, put_number};
use tenantry_yarn::{ApiError, ApplicationId, Name};

use super::Shared;
use super::body::{Piece, stream};
use crate::applications::Application;

/// Hadoop's reducer asks for 20 at most.
const MAX_MAPS: usize = 100;
const INDEX_RECORD_BYTES: usize = 24;

#[derive(Deserialize)]
pub struct Fetch {
    job: ApplicationId,
    reduce: u32,
    map: String,
}

pub async fn serve(
    State(node): Shared,
    ConnectInfo(wire): ConnectInfo<Wire>,
    Query(fetch): Query<Fetch>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let unauthorized = || ApiError::unauthorized("the UrlHash is not that of a job on this node");
    let app = node.apps.get(fetch.job).ok_or_else(unauthorized)?;
    let signed = format!("{}{uri}", NodeId::of(&node.address).port);
    let reply_hash = app.shuffle_key.lock().as_ref().and_then(|key| verify(key, &signed, &headers));
    let reply_hash = reply_hash.ok_or_else(unauthorized)?;
    let maps = fetch.map.split(',').map(|name| Name::try_from(name.to_owned()));
    let maps: Vec<_> = maps.collect::<Result<_, _>>().map_err(ApiError::invalid)?;
    if maps.len() > MAX_MAPS {
        return Err(ApiError::invalid(format!("ask for {MAX_MAPS} maps at most")));
    }
    let workflow = app.workflow.clone();
    wire.tag(workflow.clone());
    let find = move || -> Result<Vec<_>, _> {
        let missing = |map, why| ApiError::not_found(format!("cannot read {map}: {why}"));
        let find = |map| segment(&app, map, fetch.reduce).map_err(|why| missing(map, why));
        maps.iter().map(find).collect()
    };
    let segments = workflow.scope(|| tenantry_meter::spawn_blocking(find));
    let segments = segments.await.map_err(ApiError::busy)??;
    let body = workflow.scope(|| stream(segments, Some(node.shuffle)));
    let headers = [("ReplyHash", &*reply_hash), ("name", "mapreduce"), ("version", "1.0.0")];
    Ok((headers, body).into_response())
}

/// Returns the hash by which the reducer knows that this node has the key too.
fn verify(key: &hmac::Key, signed: &str, headers: &HeaderMap) -> Option<String> {
    let offered = headers.get("UrlHash")?.as_bytes();
    hmac::verify(key, signed.as_bytes(), &BASE64_STANDARD.decode(offered).ok()?).ok()?;
    Some(BASE64_STANDARD.encode(hmac::sign(key, offered)))
}

fn segment(app: &Application, map: &Name, reducer: u32) -> io::Result<Piece> {
    let (folder, mut record) = (Path::new("output").join(map.as_str()), [0; INDEX_RECORD_BYTES]);
    let index = app.open_shared(&folder.join("file.out.index"))?;
    index.read_exact_at(&mut record, u64::from(reducer) * INDEX_RECORD_BYTES as u64)?;
    let numbers = record.as_chunks().0;
    let [offset, uncompressed, length] = [0, 1, 2].map(|at| u64::from_be_bytes(numbers[at]));
    let file = app.open_shared(&folder.join("file.out"))?;
    if offset.saturating_add(length) > file.metadata()?.len() {
        return Err(io::Error::other("its index points past its end"));
    }
    let mut header = Vec::new();
    put_bytes(&mut header, map.as_str().as_bytes());
    for number in [length, uncompressed, reducer.into()] {
        put_number(&mut header, number);
    }
    Ok(Piece { header, file, offset, length })
}
