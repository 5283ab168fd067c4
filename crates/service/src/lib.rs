//! What every Tenantry daemon needs: a lifecycle, a folder, a config file, a token and a journal.

mod access;
pub mod config;
mod dir;
pub mod journal;
mod lifecycle;
mod listen;
pub mod store;
mod token;

pub use access::{Denial, bearer, offered_token};
pub use dir::{DataDir, DirError, Lock, write_atomically};
pub use lifecycle::{Services, Stop, termination, until_stopped};
pub use listen::{bind, check_exposure};
pub use token::Token;
