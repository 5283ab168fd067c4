//! What every Tenantry daemon needs: a lifecycle, a folder, a config file, a token and a journal.

mod address;
pub mod config;
#[doc(hidden)]
pub mod damage;
mod dir;
mod durable;
pub mod heap;
pub mod integrity;
pub mod journal;
pub mod json_file;
mod lifecycle;
pub mod metrics;
mod space;
pub mod store;
mod token;

pub use address::{advertised, local};
pub use dir::{DataDir, DirError, Lock, make_private_folder};
pub use durable::{remove_drafts, set_aside, sync_folder, write_atomically};
pub use lifecycle::{Services, Stop, termination, until_stopped};
pub use space::Space;
pub use token::Token;
