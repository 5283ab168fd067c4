//! Accounts and throttles each request inside a server that many workflows share.
//!
//! To the kernel such a server is one cgroup. This library carries a [`Workflow`] along each
//! request, so that Tenantry charges the request's CPU, disk and network use to that workflow and
//! holds it to that workflow's limits.
//!
//! ```no_run
//! use axum::routing::get;
//! use tenantry_meter::{ControlPoint, Listener, ServerLayer, Wire};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! tenantry_meter::start("shop")?;
//! let meter = ServerLayer::new().throttled_at(ControlPoint::operations("shop.request"));
//! let app = axum::Router::new().route("/", get(async || "hello")).layer(meter);
//! let listener = Listener::from(tokio::net::TcpListener::bind("127.0.0.1:8080").await?);
//! axum::serve(listener, app.into_make_service_with_connect_info::<Wire>()).await?;
//! # Ok(()) }
//! ```
//!
//! | to | use |
//! |---|---|
//! | connect to the agent | [`start`] |
//! | do work for a workflow | [`Workflow::scope`], [`Within`], [`Workflow::batch`] |
//! | take it along | [`spawn`], [`spawn_blocking`], [`bind`], [`Carried`], [`spawn_process`] |
//! | take it over HTTP and gRPC | [`ClientLayer`], [`ServerLayer`], [`baggage`] |
//! | charge network bytes | [`Listener`], [`Socket`], [`Wire`] |
//! | report waits | [`Mutex`], [`RwLock`], [`Semaphore`], [`Resource`], [`Recorder`] |
//! | throttle | [`ControlPoint`], [`Queue`], [`ThreadPool`] |
//!
//! With no agent, all of this works and nothing is throttled. No request ever waits for the agent.

mod account;
mod clock;
mod counters;
mod link;
mod link_state;
mod net;
mod point;
mod propagation;
mod registry;
mod resource;
mod thread;
mod throttle;
mod weak_list;
mod web;
mod workflow;

pub use crate::link::{StartError, flush, problem, start, start_in};
pub use crate::net::{Listener, Socket, Wire};
pub use crate::point::{ControlPoint, Refused};
pub use crate::propagation::{
    Carried, Scoped, Within, adopt, bind, spawn, spawn_blocking, spawn_process,
};
pub use crate::resource::{
    Held, Holding, Metered, Mutex, PoolError, Queue, Recorder, Rejected, Resource, RwLock,
    Semaphore, ThreadPool, Turn, Waiting,
};
pub use crate::web::{Body, Client, ClientLayer, Server, ServerLayer, baggage};
pub use crate::workflow::{NameError, Workflow};

/// Runs the guide's examples with the documentation tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/meter-library.md")]
struct Guide;
