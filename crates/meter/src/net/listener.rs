//! Connections for an HTTP or gRPC server.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::net::{TcpListener, TcpStream};

use super::Socket;

/// Accepts connections whose bytes the [`ServerLayer`](crate::ServerLayer) charges to each request's
/// workflow. It turns Nagle's algorithm off on them.
///
/// - With the feature `axum`, give it to `axum::serve`, along with
///   `app.into_make_service_with_connect_info::<Wire>()`.
/// - With the feature `tonic`, give it to `serve_with_incoming`.
///
/// Either way, a handler finds the client's address in the [`Wire`](super::Wire).
pub struct Listener(TcpListener);

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self(listener)
    }
}

fn wrap(stream: TcpStream) -> io::Result<Socket<TcpStream>> {
    stream.set_nodelay(true)?;
    Socket::without_recording(stream)
}

impl futures_core::Stream for Listener {
    type Item = io::Result<Socket<TcpStream>>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        Poll::Ready(Some(ready!(self.0.poll_accept(context)).and_then(|(stream, _)| wrap(stream))))
    }
}

#[cfg(feature = "axum")]
mod for_axum {
    use std::net::SocketAddr;

    use axum::extract::connect_info::Connected;
    use axum::serve::{self, IncomingStream};

    use super::*;
    use crate::Wire;

    impl serve::Listener for Listener {
        type Io = Socket<TcpStream>;
        type Addr = SocketAddr;

        async fn accept(&mut self) -> (Self::Io, SocketAddr) {
            loop {
                let (stream, peer) = serve::Listener::accept(&mut self.0).await;
                if let Ok(socket) = wrap(stream) {
                    return (socket, peer);
                }
            }
        }

        fn local_addr(&self) -> io::Result<SocketAddr> {
            self.0.local_addr()
        }
    }

    impl Connected<IncomingStream<'_, Listener>> for Wire {
        fn connect_info(connection: IncomingStream<'_, Listener>) -> Self {
            connection.io().wire().clone()
        }
    }
}

#[cfg(feature = "tonic")]
impl tonic::transport::server::Connected for Socket<TcpStream> {
    type ConnectInfo = super::Wire;

    fn connect_info(&self) -> super::Wire {
        self.wire().clone()
    }
}
