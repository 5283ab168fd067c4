//! Listening on TCP, which is for loopback unless the operator says otherwise.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;

/// Refuses an address beyond loopback, unless that is allowed.
pub fn check_exposure(address: SocketAddr, allow_plaintext: bool) -> anyhow::Result<()> {
    ensure!(
        address.ip().is_loopback() || allow_plaintext,
        "{address} is beyond loopback, where tokens and data would travel unencrypted; \
         add --allow-plaintext if you trust that network"
    );
    Ok(())
}

/// Listens at the `address` that came from `flag`, if it passes [`check_exposure`].
pub async fn bind(
    address: SocketAddr,
    flag: &str,
    allow_plaintext: bool,
) -> anyhow::Result<TcpListener> {
    check_exposure(address, allow_plaintext)?;
    let listener = TcpListener::bind(address).await;
    listener
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}
