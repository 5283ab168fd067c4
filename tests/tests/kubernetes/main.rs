//! Watches, annotations, Events and RBAC, against a real API server.

mod annotations;
mod neighbours;
mod outages;
mod pods;
