//! YARN's three tokens. Their passwords follow from the scheduler's secret, so every resource
//! manager and every node accepts them, before and after a failover.

use prost::Message;
use tenantry_hdfs::rpc::TokenKey;
use tenantry_hdfs::{Kind, Result, ensure};
use tenantry_service::Token;

use super::{AttemptId, wire};

const MASTER: &str = "YARN_AM_RM_TOKEN";
const NODE: &str = "NMToken";
const CONTAINER: &str = "ContainerToken";

/// Issues and checks them.
pub struct Tokens {
    /// For those by which a master calls the resource manager.
    pub master_key: TokenKey,
    /// For those by which it calls a node.
    pub node_key: TokenKey,
    container_key: TokenKey,
}

impl Tokens {
    /// From the `secret` that the scheduler's daemons share.
    pub fn derive(secret: &Token) -> Self {
        let [master_key, node_key, container_key] =
            [MASTER, NODE, CONTAINER].map(|kind| TokenKey::derive(kind, &secret.clone().reveal()));
        Self { master_key, node_key, container_key }
    }

    /// The client fills in the service, since only it knows the resource managers' addresses.
    pub fn for_master(&self, attempt: AttemptId) -> wire::Token {
        let identifier = wire::AttemptIdentifier { attempt: attempt.into(), node: None };
        issue(&self.master_key, MASTER, &identifier, "")
    }

    /// Lets a master manage its containers on the node at `address`.
    pub fn for_node(&self, attempt: AttemptId, address: &str) -> wire::Token {
        let node = Some(wire::NodeId::of(address));
        issue(
            &self.node_key,
            NODE,
            &wire::AttemptIdentifier { attempt: attempt.into(), node },
            address,
        )
    }

    /// Lets it start one.
    pub fn for_container(&self, grant: &wire::ContainerIdentifier) -> wire::Token {
        issue(&self.container_key, CONTAINER, grant, &grant.node)
    }

    /// What a container token grants, whether or not that has expired.
    pub fn verify_container(&self, token: &wire::Token) -> Result<wire::ContainerIdentifier> {
        let is_ours = self.container_key.password(&token.identifier) == *token.password;
        ensure!(is_ours, Kind::InvalidToken, "that is not a container token of this cluster");
        Ok(wire::ContainerIdentifier::decode(&*token.identifier)?)
    }
}

fn issue(key: &TokenKey, kind: &str, identifier: &impl Message, service: &str) -> wire::Token {
    let identifier = identifier.encode_to_vec();
    let password = key.password(&identifier).as_bytes().into();
    wire::Token { identifier, password, kind: kind.into(), service: service.into() }
}
