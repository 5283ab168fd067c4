//! WebHDFS's operations. Those on names are the RPC calls; those on bytes go on to a data node.

use std::sync::Arc;

use axum::Json;
use axum::extract::{ConnectInfo, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde_json::{Value, json};
use tenantry_hdfs::client::not_found;
use tenantry_hdfs::web::WebRequest;
use tenantry_hdfs::wire::{
    Boolean, CheckAccess, Concat, Delete, List, Listing, Locate, Locations, MakeDirectories,
    MaybeListing, Nothing, OnPath, Permission, Rename, SetOwner, SetPermission, SetReplication,
    SetTimes, Truncate,
};
use tenantry_hdfs::{Kind, Result, ensure};
use tenantry_meter::{Wire, Workflow};

use super::json;
use crate::caller::Caller;
use crate::namesystem::Namesystem as N;
use crate::server::{Qos, Server};

/// More than this takes `LISTSTATUS_BATCH`, since a reply is built in memory.
const MAX_LISTED: usize = 100_000;

pub async fn handle(
    State(server): State<Arc<Server>>,
    ConnectInfo(wire): ConnectInfo<Wire>,
    uri: Uri,
    req: WebRequest,
) -> Result<Response> {
    server.admit().await?;
    let peer =
        wire.peer().ok_or_else(|| Kind::Io.because("the client has closed the connection"))?;
    let (user, credential) = (server.users.find(req.user()).await?, req.caller.clone());
    let caller = Caller { user, ip: peer.ip().to_canonical(), credential };
    let handler = Handler { server, caller, req };
    Ok(match (handler.req.method.as_str(), handler.req.operation.as_str()) {
        ("GET", "OPEN" | "GETFILECHECKSUM") | ("PUT", "CREATE") | ("POST", "APPEND") => {
            handler.redirect(&uri).await?
        }
        ("GET", _) => handler.query().await?,
        _ => handler.change().await?,
    })
}

pub(super) struct Handler {
    server: Arc<Server>,
    caller: Caller,
    pub req: WebRequest,
}

impl Handler {
    async fn query(&self) -> Result<Response> {
        let (req, path) = (&self.req, self.req.path.clone());
        let reply = match req.operation.as_str() {
            "GETFILESTATUS" => {
                let status = self.read(N::status, OnPath { path }).await?.status;
                json!({"FileStatus": json::status(&status.ok_or_else(|| not_found(&req.path))?)})
            }
            "LISTSTATUS" => json::statuses(self.whole_listing().await?),
            "LISTSTATUS_BATCH" => {
                let page = self.page(req.text("startafter").unwrap_or_default().into()).await?;
                let entries = json::statuses(page.entries.iter().map(json::status).collect());
                json!({"DirectoryListing": {"partialListing": entries, "remainingEntries": page.remaining}})
            }
            "GETCONTENTSUMMARY" => {
                json::summary(&self.read(N::content_summary, OnPath { path }).await?)
            }
            "GETQUOTAUSAGE" => json::quotas(&self.read(N::quota_usage, OnPath { path }).await?),
            "GETHOMEDIRECTORY" => json!({"Path": format!("/user/{}", req.user())}),
            "GETTRASHROOT" => json!({"Path": format!("/user/{}/.Trash", req.user())}),
            "GETDELEGATIONTOKEN" => json!({"Token": null}),
            "CHECKACCESS" => {
                let asked = req.required("fsaction")?;
                let bits =
                    [('r', 4), ('w', 2), ('x', 1)].into_iter().filter(|(c, _)| asked.contains(*c));
                self.read(N::check_access, CheckAccess { path, mode: bits.map(|it| it.1).sum() })
                    .await?;
                return Ok(().into_response());
            }
            "GETFILEBLOCKLOCATIONS" => json::block_locations(&self.locations().await?),
            "GET_BLOCK_LOCATIONS" => json::located_blocks(&self.locations().await?),
            "GETSTATUS" => json::capacity(&self.read(N::statistics, Nothing {}).await?),
            "GETSERVERDEFAULTS" => json::defaults(&self.read(N::defaults, Nothing {}).await?),
            _ => self.query_attributes().await?,
        };
        Ok(Json(reply).into_response())
    }

    async fn change(&self) -> Result<Response> {
        let (req, path) = (&self.req, self.req.path.clone());
        let permission = Permission { mode: req.mode("permission")?.unwrap_or(0o755) };
        match (req.method.as_str(), req.operation.as_str()) {
            ("PUT", "MKDIRS") => {
                let unmasked = req.mode("unmaskedpermission")?.map(|mode| Permission { mode });
                let request = MakeDirectories { path, permission, with_parents: true, unmasked };
                self.boolean(N::make_directories, request).await
            }
            ("PUT", "RENAME") => {
                let (to, options) =
                    (req.required("destination")?.into(), req.text("renameoptions"));
                let [overwrite, to_trash] = ["OVERWRITE", "TO_TRASH"]
                    .map(|option| options.map(|it| it.to_ascii_uppercase().contains(option)));
                let request = Rename { from: path, to, overwrite, to_trash };
                match options {
                    Some(_) => self.done(N::rename_strictly, request).await,
                    None => self.boolean(N::rename, request).await,
                }
            }
            ("PUT", "SETREPLICATION") => {
                let replication = req.required_value("replication")?;
                self.boolean(N::set_replication, SetReplication { path, replication }).await
            }
            ("PUT", "SETOWNER") => {
                let [owner, group] = ["owner", "group"].map(|name| req.text(name).map(Into::into));
                self.done(N::set_owner, SetOwner { path, owner, group }).await
            }
            ("PUT", "SETPERMISSION") => {
                self.done(N::set_permission, SetPermission { path, permission }).await
            }
            ("PUT", "SETTIMES") => {
                let modified = req.value("modificationtime")?.unwrap_or(-1);
                let accessed = req.value("accesstime")?.unwrap_or(-1);
                self.done(N::set_times, SetTimes { path, modified, accessed }).await
            }
            ("POST", "CONCAT") => {
                let sources = req.required("sources")?.split(',').map(Into::into).collect();
                self.done(N::concat, Concat { target: path, sources }).await
            }
            ("POST", "TRUNCATE") => {
                let length = req.required_value("newlength")?;
                self.boolean(N::truncate, Truncate { path, length, client: "webhdfs".into() }).await
            }
            ("DELETE", "DELETE") => {
                self.boolean(N::delete, Delete { path, recursive: req.flag("recursive")? }).await
            }
            ("PUT", _) => self.change_attributes().await,
            _ => Err(req.unsupported()),
        }
    }

    async fn redirect(&self, uri: &Uri) -> Result<Response> {
        let (req, caller) = (&self.req, self.caller.clone());
        let offset = req.value("offset")?.unwrap_or(0);
        let reading = (req.method == "GET").then(|| (req.path.clone(), offset));
        let node = self.server.read(move |namesystem| namesystem.gateway(&caller, reading)).await?;

        // Clients add to this URL, and one turns CREATE into APPEND in it, so the query stays as it came.
        let current = Workflow::current();
        let name = current.name().unwrap_or_default();
        let signature = self.server.key.sign_redirect(req.user(), name).to_string();
        let workflow = serde_urlencoded::to_string([("workflow", name), ("signature", &signature)]);
        let (host, workflow) = (node.at(node.http_port), workflow.unwrap_or_default());
        let is_secure = matches!(self.caller.credential, tenantry_access::Caller::Verified(..));
        let scheme = if is_secure { "https" } else { "http" };
        let location = format!(
            "{scheme}://{host}{}?{}&{workflow}",
            uri.path(),
            uri.query().unwrap_or_default()
        );
        Ok(if req.flag("noredirect")? {
            Json(json!({"Location": location})).into_response()
        } else {
            (StatusCode::TEMPORARY_REDIRECT, [(header::LOCATION, location)]).into_response()
        })
    }

    async fn locations(&self) -> Result<Locations> {
        let (offset, length) = (self.req.value("offset")?, self.req.value("length")?);
        let (offset, length) = (offset.unwrap_or(0), length.unwrap_or(u64::MAX));
        let request = Locate { path: self.req.path.clone(), offset, length };
        self.read(N::locate, request).await?.locations.ok_or_else(|| not_found(&self.req.path))
    }

    async fn page(&self, after: Vec<u8>) -> Result<Listing> {
        let request = List { path: self.req.path.clone(), after, with_locations: false };
        let page =
            self.read(|state, caller, request| state.list(caller, &request), request).await?;
        MaybeListing::decode(&*page)?.listing.ok_or_else(|| not_found(&self.req.path))
    }

    async fn whole_listing(&self) -> Result<Vec<Value>> {
        let (mut entries, mut after) = (Vec::new(), Vec::new());
        loop {
            let mut page = self.page(after).await?;
            entries.extend(page.entries.iter().map(json::status));
            ensure!(
                entries.len() + page.remaining as usize <= MAX_LISTED,
                Kind::Io,
                "LISTSTATUS lists {MAX_LISTED} entries at most; use LISTSTATUS_BATCH"
            );
            match page.entries.pop().filter(|_| page.remaining > 0) {
                Some(last) => after = last.name,
                None => return Ok(entries),
            }
        }
    }

    pub(super) async fn read<Q: Send + 'static, A: Send + 'static>(
        &self,
        query: fn(&N, &Caller, Q) -> Result<A>,
        request: Q,
    ) -> Result<A> {
        let caller = self.caller.clone();
        self.server.read(move |namesystem| query(namesystem, &caller, request)).await
    }

    async fn write<Q: Send + 'static, A: Send + 'static>(
        &self,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
        request: Q,
    ) -> Result<A> {
        let caller = self.caller.clone();
        self.server.write(Qos::Client, move |namesystem| change(namesystem, &caller, request)).await
    }

    async fn boolean<Q: Send + 'static>(
        &self,
        change: fn(&mut N, &Caller, Q) -> Result<Boolean>,
        request: Q,
    ) -> Result<Response> {
        Ok(Json(json!({"boolean": self.write(change, request).await?.result})).into_response())
    }

    pub(super) async fn done<Q: Send + 'static, A: Send + 'static>(
        &self,
        change: fn(&mut N, &Caller, Q) -> Result<A>,
        request: Q,
    ) -> Result<Response> {
        self.write(change, request).await.map(|_| ().into_response())
    }
}
