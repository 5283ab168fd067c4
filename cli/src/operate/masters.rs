//! Finding every master of a cluster, and asking each for its HA state.

use std::fs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use tenantry_hdfs::control::HA_STATUS;
use tenantry_rpc::{Address, Client};
use tenantry_service::Token;
use tenantry_service::journal::{HaState, Master};
use tenantry_yarn::Session;
use tenantry_yarn::store::authority;

use crate::cluster::Cluster;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

/// One master, by the address that its clients call.
pub struct MasterStatus {
    pub master: Master,
    pub address: String,
    /// With the way to its HTTP routes.
    pub answer: anyhow::Result<(HaState, Client)>,
}

impl MasterStatus {
    pub fn leads(&self) -> bool {
        self.answer.as_ref().is_ok_and(|(ha_state, _)| ha_state.is_leader)
    }
}

/// Asks all at once. A kind that is neither named nor running in the data folder is left out.
pub fn query_masters(cluster: &Cluster, session: &Session) -> anyhow::Result<Vec<MasterStatus>> {
    tenantry_access::check_scheme(&cluster.controllers())?;
    let lists = [controllers(cluster)?, session.name_node().ok(), session.resource_manager().ok()];
    let token =
        Token::for_client(cluster.token_file.as_deref(), &cluster.data())?.map(Token::reveal);
    let (mut masters, (answers, answered)) = (Vec::new(), mpsc::channel());
    for (master, list) in Master::ALL.into_iter().zip(&lists) {
        for address in list.iter().flat_map(|list| list.split(',')).map(String::from) {
            let (answers, token) = (answers.clone(), token.clone());
            let (at, called) = (masters.len(), address.clone());
            std::thread::spawn(move || answers.send((at, ask(master, &called, token))).ok());
            let answer = Err(anyhow!("no answer in {} s", RESPONSE_TIMEOUT.as_secs()));
            masters.push(MasterStatus { master, address, answer });
        }
    }
    ensure!(
        !masters.is_empty(),
        "no master is running in {}; name them with --controller, --name-node and --resource-manager",
        cluster.data().path().display()
    );
    drop(answers);
    let deadline = Instant::now() + RESPONSE_TIMEOUT;
    while let Ok((at, answer)) =
        answered.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        masters[at].answer = answer;
    }
    Ok(masters)
}

fn controllers(cluster: &Cluster) -> anyhow::Result<Option<String>> {
    let urls = match cluster.controller.as_slice() {
        [] | [Address::Unix(_)] => {
            let dir = cluster.data();
            fs::read_to_string(dir.controller_url()).ok().filter(|_| dir.is_taken("controller"))
        }
        _ => Some(cluster.controllers()),
    };
    urls.map(|urls| authority(&urls, "http").context("--controller")).transpose()
}

fn ask(master: Master, address: &str, token: Option<String>) -> anyhow::Result<(HaState, Client)> {
    let client = if master == Master::NameNode {
        let port = Client::new(address, None).call_blocking(HA_STATUS, &())?.http_port;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        Client::new(&format!("{host}:{port}"), None)
    } else {
        Client::new(address, token)
    };
    Ok((serde_json::from_slice(&client.download("/v1/status")?)?, client))
}
