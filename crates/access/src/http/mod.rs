//! HTTP and gRPC on a [`Port`](crate::Port), and what their requests prove.

mod identify;
mod serve;

pub use self::identify::{bearer, host, identify, is_beyond_dns, peer};
pub use self::serve::{serve, serve_with};
