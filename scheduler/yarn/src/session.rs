//! How a command finds the scheduler and the store.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use tenantry_access::{Credentials, Right};
use tenantry_rpc::Client;
use tenantry_service::{DataDir, Token};

use crate::messages::host_of;
use crate::store::{Store, Url, authority};

/// A resource manager answers at once: none of its calls is a long poll.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than an election takes.
const LEADER_TIMEOUT: Duration = Duration::from_secs(20);

/// The flags for it.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Finding the cluster")]
pub struct ConnectOptions {
    /// The resource manager's http://HOST:PORT, or a comma-separated list with its standbys [default: the one that runs in --dir]
    #[arg(long, env = "TENANTRY_RESOURCE_MANAGER", value_name = "URL", value_parser = |text: &str| authority(text, "http").map(|_| text.to_owned()))]
    pub resource_manager: Option<String>,
    /// The name node's hdfs://HOST:PORT, or a comma-separated list with its standbys [default: the one that runs in --dir]
    #[arg(long, env = "TENANTRY_NAME_NODE", value_name = "URL", value_parser = |text: &str| authority(text, "hdfs"))]
    pub name_node: Option<String>,
    /// Act as this user; needs root or the operator role [default: your own name, or your certificate's]
    #[arg(long, env = "HADOOP_USER_NAME", value_name = "NAME")]
    pub user: Option<String>,
}

/// What was found. Each part is looked for when it is needed.
pub struct Session {
    connect: ConnectOptions,
    dir: DataDir,
    token: Option<Token>,
    /// Who acts in the store.
    pub user: String,
}

impl ConnectOptions {
    /// The resource manager's, as `HOST:PORT`.
    pub fn resource_manager(&self, dir: &DataDir) -> anyhow::Result<String> {
        if let Some(urls) = &self.resource_manager {
            return authority(urls, "http");
        }
        let url = std::fs::read_to_string(dir.resource_manager_url()).ok();
        let url = url.filter(|_| dir.is_taken("resource-manager"));
        let url =
            url.with_context(|| not_running(dir, "resource manager", "--resource-manager"))?;
        authority(url.trim(), "http")
    }

    /// The usual store's name node, as `HOST:PORT`.
    pub fn name_node(&self, dir: &DataDir) -> anyhow::Result<String> {
        if let Some(address) = &self.name_node {
            return Ok(address.clone());
        }
        let urls = std::fs::read_to_string(dir.name_node_urls()).ok();
        let urls = urls.with_context(|| not_running(dir, "name node", "--name-node"))?;
        authority(urls.lines().next().unwrap_or_default(), "hdfs")
    }

    /// Whatever the flags leave open comes from `dir`.
    pub fn open(self, dir: DataDir, token_file: Option<&Path>) -> anyhow::Result<Session> {
        tenantry_access::init(None)?;
        self.resource_manager.as_deref().map(tenantry_access::check_scheme).transpose()?;
        let token = Token::for_client(token_file, &dir)?;
        let own_name = || {
            let identity = Credentials::current().and_then(|own| own.identity.clone());
            if let Some(identity) = identity.filter(|it| !it.role.may(Right::Impersonate)) {
                return Ok(identity.name);
            }
            let user = nix::unistd::User::from_uid(nix::unistd::geteuid())?;
            anyhow::Ok(user.context("this user has no name; give one with --user")?.name)
        };
        Ok(Session {
            user: self.user.clone().map_or_else(own_name, Ok)?,
            connect: self,
            dir,
            token,
        })
    }
}

impl Session {
    /// See [`ConnectOptions::resource_manager`].
    pub fn resource_manager(&self) -> anyhow::Result<String> {
        self.connect.resource_manager(&self.dir)
    }

    /// See [`ConnectOptions::name_node`].
    pub fn name_node(&self) -> anyhow::Result<String> {
        self.connect.name_node(&self.dir)
    }

    /// A client that may change things: with the token, a certificate, or else as this host's user.
    pub fn writer(&self) -> anyhow::Result<Client> {
        let token = self.token.clone().map(Token::reveal);
        let is_local_user = token.is_none() && Credentials::current().is_none();
        let client = client(&self.resource_manager()?, token);
        Ok(if is_local_user { client.for_local_user() } else { client })
    }

    /// A client that shows the token only where reading takes it.
    pub fn reader(&self) -> anyhow::Result<Client> {
        let address = self.resource_manager()?;
        let is_here = |address| host_of(address).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_open = Credentials::current().is_none() && address.split(',').all(is_here);
        Ok(client(&address, self.token.clone().filter(|_| !is_open).map(Token::reveal)))
    }

    /// The URL for a path that somebody typed. As in Hadoop, a relative one starts at `/user/NAME`.
    pub fn resolve(&self, typed: &str) -> anyhow::Result<Url> {
        ensure!(!typed.is_empty(), "a path is empty");
        match typed.strip_prefix("hdfs://") {
            Some(rest) if rest.starts_with('/') => Ok(Url::new(self.name_node()?, rest)),
            None if typed.starts_with('/') => Ok(Url::new(self.name_node()?, typed)),
            None if !typed.contains(":/") => {
                Ok(Url::new(self.name_node()?, &format!("/user/{}/{typed}", self.user)))
            }
            _ => typed.parse(),
        }
    }

    /// The store, as this user.
    pub fn store(&self, workflow: Option<String>) -> Store {
        Store { user: self.user.clone(), workflow }
    }
}

fn client(addresses: &str, token: Option<String>) -> Client {
    Client::new(addresses, token).with_timeout(TIMEOUT).with_leader_timeout(LEADER_TIMEOUT)
}

fn not_running(dir: &DataDir, daemon: &str, flag: &str) -> String {
    format!(
        "no {daemon} is running in {}; start one with `sudo tenantry up --nodes 3`, or name one with {flag}",
        dir.path().display()
    )
}
