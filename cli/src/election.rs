//! The flags that make a master one of several.

use std::net::IpAddr;

use anyhow::ensure;
use clap::Args;
use tenantry_service::journal;
use tenantry_yarn::messages::host_of;
use tenantry_yarn::store::authority;

use crate::flags;

#[derive(Args)]
#[command(next_help_heading = "Standbys")]
pub struct Election {
    /// The etcd endpoints for leader election and the journal; enables failover
    #[arg(long, env = "TENANTRY_ETCD", value_name = "URLS", value_delimiter = ',', value_parser = member)]
    etcd: Vec<String>,
    /// The prefix of this cluster's keys in etcd
    #[arg(long, env = "TENANTRY_ETCD_PREFIX", value_name = "KEY", default_value = "/tenantry", value_parser = prefix)]
    etcd_prefix: String,
    /// The host name or address at which others reach this master [default: that of --listen]
    #[arg(long, value_name = "HOST", value_parser = flags::host)]
    pub advertise: Option<String>,
}

impl Election {
    /// None for a master that is alone.
    pub fn check(self, allow_plaintext: bool) -> anyhow::Result<Option<journal::Election>> {
        let Self { etcd: urls, etcd_prefix: prefix, advertise: advertised_host } = self;
        for address in urls.iter().filter_map(|url| url.strip_prefix("http://")) {
            let host = host_of(address);
            ensure!(
                allow_plaintext
                    || host == "localhost"
                    || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
                "the journal and its secrets would travel unencrypted to {address}; call etcd by \
                 https://, or add --allow-plaintext if you trust that network"
            );
        }
        Ok((!urls.is_empty()).then_some(journal::Election { urls, prefix, advertised_host }))
    }
}

fn member(text: &str) -> anyhow::Result<String> {
    let scheme = if text.trim().starts_with("https://") { "https" } else { "http" };
    Ok(format!("{scheme}://{}", authority(text, "http")?))
}

fn prefix(text: &str) -> anyhow::Result<String> {
    let is_plain = text.len() <= 255 && text.chars().all(|c| c.is_ascii_graphic());
    ensure!(is_plain, "write a path such as /tenantry/eu, in at most 255 ASCII characters");
    Ok(text.trim_end_matches('/').into())
}
