//! How others reach a daemon.

use std::net::SocketAddr;

use anyhow::ensure;
use tenantry_access::Credentials;

/// The `HOST:PORT` of one that listens at `listen`, and may have been given a `host` to go by.
pub fn advertised(host: Option<String>, listen: SocketAddr) -> anyhow::Result<String> {
    ensure!(
        host.is_some() || !listen.ip().is_unspecified(),
        "nobody can connect to {listen}; say how this host is reached with --advertise"
    );
    let host = host.unwrap_or_else(|| listen.ip().to_string());
    Credentials::current().map(|own| own.check_name(&host)).transpose()?;
    Ok(match host {
        host if host.contains(':') => format!("[{host}]:{}", listen.port()),
        host => format!("{host}:{}", listen.port()),
    })
}

/// How commands on this host reach a listener.
pub fn local(mut listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() {
        listen.set_ip([127, 0, 0, 1].into());
    }
    listen
}
