//! How others reach a daemon.

use std::net::SocketAddr;

use anyhow::ensure;

/// The `HOST:PORT` of one that listens at `listen`, and may have been given a `host` to go by.
pub fn advertised(host: Option<String>, listen: SocketAddr) -> anyhow::Result<String> {
    ensure!(
        host.is_some() || !listen.ip().is_unspecified(),
        "nobody can connect to {listen}; say how this host is reached with --advertise"
    );
    Ok(match host.unwrap_or_else(|| listen.ip().to_string()) {
        host if host.contains(':') => format!("[{host}]:{}", listen.port()),
        host => format!("{host}:{}", listen.port()),
    })
}
