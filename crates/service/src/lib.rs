//! What every Tenantry daemon needs: a lifecycle, a folder, a config file, a token and a journal.

pub mod config;
mod dir;
pub mod journal;
mod lifecycle;
pub mod store;
mod token;

pub use dir::{DataDir, DirError, Lock, write_atomically};
pub use lifecycle::{Services, Stop, termination};
pub use token::Token;
