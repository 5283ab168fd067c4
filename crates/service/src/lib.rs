//! What every Tenantry daemon needs: a lifecycle, a folder, a config file, a token and a journal.

mod address;
pub mod config;
mod dir;
pub mod journal;
mod lifecycle;
pub mod metrics;
pub mod store;
mod token;

pub use address::{advertised, local};
pub use dir::{DataDir, DirError, Lock, write_atomically};
pub use lifecycle::{Services, Stop, termination, until_stopped};
pub use token::Token;
