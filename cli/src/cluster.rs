//! How a command finds the controller and this host's agent.

use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use tenantry_api::MAX_MESSAGE_BYTES;
use tenantry_api::v1::PolicyRequest;
use tenantry_api::v1::agent_client::AgentClient;
use tenantry_api::v1::controller_client::ControllerClient;
use tenantry_rpc::{Address, Client, Connection};
use tenantry_service::{DataDir, Token};
use tenantry_yarn::{ConnectOptions, Session};
use tokio::time::timeout;
use tonic::{Code, Response, Status};

use crate::output::Failure;

/// More than twice the controller's own timeout for agents.
const RPC_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than an election takes.
const FIND_LEADER_TIMEOUT: Duration = Duration::from_secs(15);
const PER_MASTER_TIMEOUT: Duration = Duration::from_secs(1);

pub type Controller = ControllerClient<Connection>;

#[derive(Args, Default)]
#[command(next_help_heading = "Finding the cluster")]
pub struct Cluster {
    /// The controller's address, or a comma-separated list with its standbys [default: the one that runs in --dir]
    #[arg(
        long,
        global = true,
        env = "TENANTRY_CONTROLLER",
        value_name = "URL",
        value_delimiter = ','
    )]
    pub controller: Vec<Address>,
    /// The data folder [default: /var/lib/tenantry]
    #[arg(long, global = true, env = "TENANTRY_DIR", value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// A file with a bearer token [default: `token` in --dir]
    #[arg(long, global = true, env = "TENANTRY_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// A certificate folder from `tenantry certs`. With it, every connection uses mTLS
    #[arg(long, global = true, env = tenantry_access::VARIABLE, value_name = "DIR")]
    pub tls: Option<PathBuf>,
}

impl Cluster {
    pub fn in_dir(dir: PathBuf) -> Self {
        Self { dir: Some(dir), ..Self::default() }
    }

    pub fn data(&self) -> DataDir {
        DataDir::new(self.dir.clone().unwrap_or_else(|| DataDir::DEFAULT.into()))
    }

    /// The way to the scheduler and the store.
    pub fn session(&self, connect: ConnectOptions) -> anyhow::Result<Session> {
        connect.open(self.data(), self.token_file.as_deref())
    }

    /// The flags that make another `tenantry` find the same cluster.
    pub fn flags(&self) -> Vec<OsString> {
        let controller = (!self.controller.is_empty()).then(|| OsString::from(self.controllers()));
        let flags = [
            ("--controller", controller),
            ("--dir", self.dir.clone().map(Into::into)),
            ("--token-file", self.token_file.clone().map(Into::into)),
            ("--tls", self.tls.clone().map(Into::into)),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.into(), value?]))
            .flatten()
            .collect()
    }

    /// The addresses of `--controller`, separated by commas.
    pub fn controllers(&self) -> String {
        self.controller.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }

    /// Of several, the one that leads.
    pub async fn controller(&self) -> anyhow::Result<Controller> {
        let data = self.data();
        let token =
            || Token::for_client(self.token_file.as_deref(), &data).map(|it| it.map(Token::reveal));
        match self.controller.as_slice() {
            [] => self.local_controller().await?.with_context(|| {
                format!("no controller is running in {}; start one with `sudo tenantry up`, or name one with --controller or --dir", data.path().display())
            }),
            [address] => connect(address, token()?).await,
            several => find_leader(several, token()?).await,
        }
    }

    /// Its owner can use the socket. Anybody else can still read, over TCP.
    async fn local_controller(&self) -> anyhow::Result<Option<Controller>> {
        if let Ok(connection) = Address::Unix(self.data().controller_socket()).connect(None).await {
            return Ok(Some(client(connection)));
        }
        let url = fs::read_to_string(self.data().controller_url()).unwrap_or_default();
        let Ok(address) = url.parse() else { return Ok(None) };
        // The file may be a dead controller's, whose port anybody can take. So the folder's own
        // token is not sent there.
        let token = self.token_file.as_deref().map(Token::read).transpose()?;
        match connect(&address, token.map(Token::reveal)).await {
            // Without TLS, all that can be wrong is that it has gone.
            Err(_) if !url.starts_with("https://") => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub async fn agent(&self) -> anyhow::Result<AgentClient<Connection>> {
        let data = self.data();
        let connection = Address::Unix(data.agent_socket()).connect(None).await.ok().with_context(|| {
            format!("no agent is running in {}; start one with `sudo tenantry up`, or name its folder with --dir", data.path().display())
        })?;
        Ok(AgentClient::new(connection))
    }
}

fn client(connection: Connection) -> Controller {
    ControllerClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

async fn connect(address: &Address, token: Option<String>) -> anyhow::Result<Controller> {
    let cause = |why| anyhow!("no controller answers at {address}: {why}");
    address.connect(token).await.map(client).map_err(cause)
}

/// One that refuses the caller will do, since the call itself then says why.
async fn find_leader(addresses: &[Address], token: Option<String>) -> anyhow::Result<Controller> {
    let controllers = Client::to(addresses.into(), token)
        .with_timeout(PER_MASTER_TIMEOUT)
        .with_leader_timeout(FIND_LEADER_TIMEOUT);
    let leader = controllers.on_leader(|connection| async {
        let mut controller = client(connection);
        match controller.get_policy(PolicyRequest {}).await {
            Err(why) if !matches!(why.code(), Code::Unauthenticated | Code::PermissionDenied) => {
                Err(why)
            }
            _ => Ok(controller),
        }
    });
    leader.await.context("no controller leads")
}

/// Waits for a daemon's answer, and turns an error status into its message.
pub async fn answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> anyhow::Result<T> {
    let late = |_| anyhow!("the daemon has not answered in {} seconds", RPC_TIMEOUT.as_secs());
    match timeout(RPC_TIMEOUT, call).await.map_err(late)? {
        Ok(response) => Ok(response.into_inner()),
        Err(status) if status.code() == Code::InvalidArgument => {
            Err(Failure::BadUsage(status.message().into()).into())
        }
        // Only a failure on the way has a source.
        Err(status) if status.source().is_some() => {
            Err(anyhow!("the daemon is out of reach: {}", anyhow!(status).root_cause()))
        }
        Err(status) => Err(anyhow!("{}", status.message())),
    }
}
