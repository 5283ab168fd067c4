//! HTTP and gRPC on a [`Port`](crate::Port), and what their requests prove.

mod identify;
mod idle;
mod other_protocol;
mod request_body;
mod serve;

pub use self::identify::{AS_LOCAL_USER, bearer, host, identify, is_localhost_or_ip, peer};
pub use self::other_protocol::OtherProtocol;
pub use self::serve::{Io, serve, serve_opened, serve_with};
