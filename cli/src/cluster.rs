//! How a command finds the controller and this host's agent.

use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use tenantry_api::v1::agent_client::AgentClient;
use tenantry_api::v1::controller_client::ControllerClient;
use tenantry_api::{Address, Connection, MAX_MESSAGE_BYTES};
use tenantry_service::{DataDir, Token};
use tenantry_yarn::{Access, Session};
use tonic::{Code, Response, Status};

use crate::output::Failure;

/// Twice what the controller itself waits for agents, and then some.
const PATIENCE: Duration = Duration::from_secs(30);

pub type Controller = ControllerClient<Connection>;

#[derive(Args, Default)]
#[command(next_help_heading = "Finding the cluster")]
pub struct Cluster {
    /// The controller's address [default: the one that runs in --dir]
    #[arg(long, global = true, env = "TENANTRY_CONTROLLER", value_name = "URL")]
    pub controller: Option<Address>,
    /// The data folder [default: /var/lib/tenantry]
    #[arg(long, global = true, env = "TENANTRY_DIR", value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// A file with the controller's token [default: `token` in --dir]
    #[arg(long, global = true, env = "TENANTRY_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

impl Cluster {
    pub fn in_dir(dir: PathBuf) -> Self {
        Self { dir: Some(dir), ..Self::default() }
    }

    pub fn data(&self) -> DataDir {
        DataDir::new(self.dir.clone().unwrap_or_else(|| DataDir::DEFAULT.into()))
    }

    /// The way to the scheduler and the store.
    pub fn session(&self, access: Access) -> anyhow::Result<Session> {
        access.open(self.data(), self.token_file.as_deref())
    }

    /// The flags that make another `tenantry` find the same.
    pub fn flags(&self) -> Vec<OsString> {
        let controller =
            self.controller.as_ref().map(|address| OsString::from(address.to_string()));
        let flags = [
            ("--controller", controller),
            ("--dir", self.dir.clone().map(Into::into)),
            ("--token-file", self.token_file.clone().map(Into::into)),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.into(), value?]))
            .flatten()
            .collect()
    }

    pub async fn controller(&self) -> anyhow::Result<Controller> {
        let data = self.data();
        let connection = match &self.controller {
            Some(address) => {
                let connection = address.connect(self.token()?).await;
                connection.map_err(root_cause).with_context(|| format!("no controller answers at {address}"))?
            }
            None => self.local_controller().await.with_context(|| {
                format!("no controller is running in {}; start one with `sudo tenantry up`, or name one with --controller or --dir", data.path().display())
            })?,
        };
        Ok(ControllerClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// Its owner can use the socket. Anybody else can still read, over TCP.
    async fn local_controller(&self) -> Option<Connection> {
        if let Ok(connection) = Address::Unix(self.data().controller_socket()).connect(None).await {
            return Some(connection);
        }
        let address: Address =
            fs::read_to_string(self.data().controller_url()).ok()?.parse().ok()?;
        // The file may be a dead controller's, whose port anybody can take. So the folder's own
        // token is not sent there.
        let token = self.token_file.as_deref().map(Token::read).transpose().ok()?;
        address.connect(token.map(Token::reveal)).await.ok()
    }

    fn token(&self) -> anyhow::Result<Option<String>> {
        let token = match &self.token_file {
            Some(file) => Some(Token::read(file)?),
            None => Token::read(&self.data().token()).ok(),
        };
        Ok(token.map(Token::reveal))
    }

    pub async fn agent(&self) -> anyhow::Result<AgentClient<Connection>> {
        let data = self.data();
        let connection = Address::Unix(data.agent_socket()).connect(None).await.ok().with_context(|| {
            format!("no agent is running in {}; start one with `sudo tenantry up`, or name its folder with --dir", data.path().display())
        })?;
        Ok(AgentClient::new(connection))
    }
}

fn root_cause(error: tonic::transport::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error).root_cause())
}

/// Waits for a daemon's answer, and turns a refusal into its message.
pub async fn answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> anyhow::Result<T> {
    let late = |_| anyhow!("the daemon has not answered in {} seconds", PATIENCE.as_secs());
    match tokio::time::timeout(PATIENCE, call).await.map_err(late)? {
        Ok(response) => Ok(response.into_inner()),
        Err(status) if status.code() == Code::InvalidArgument => {
            Err(Failure::BadUsage(status.message().into()).into())
        }
        // Only a failure on the way has a source.
        Err(status) if status.source().is_some() => {
            Err(anyhow!("the daemon is out of reach: {}", status.message()))
        }
        Err(status) => Err(anyhow!("{}", status.message())),
    }
}
