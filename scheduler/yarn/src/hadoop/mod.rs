//! YARN's own RPC protocols, as far as the resource manager and the node managers share them.

mod launch;
mod records;
mod token_file;
mod tokens;
pub mod writable;

/// The messages.
#[allow(missing_docs, reason = "generated; the files in proto/ explain what is not plain")]
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/wire.rs"));
}

pub use self::launch::launch_of;
pub use self::records::AttemptId;
pub use self::token_file::{token_file_with, token_password};
pub use self::tokens::Tokens;

/// The largest call.
pub const MAX_CALL_BYTES: u32 = 2 << 20;
