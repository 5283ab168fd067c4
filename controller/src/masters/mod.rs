//! What the name node and the resource manager say, since a browser may ask only the controller.
//!
//! They are asked when somebody wants to know, and the core has no part in it.

mod client;

use tenantry_api::masters::{SCHEDULER_SUMMARY, STORE_HEALTH};
use tenantry_api::v1::{JobsReply, SchedulerSummary, StoreHealth, StoreReply};
use tenantry_service::{DataDir, Token};

use self::client::MasterClient;
use crate::queries::summary::MAX_ROWS;

/// Where the other masters are. One that is not given is looked for in the data folder.
#[derive(Default)]
pub struct MasterAddresses {
    /// The name node's HTTP port and its standbys', each as `HOST:PORT`.
    pub name_node: Vec<String>,
    /// The resource manager and its standbys, likewise.
    pub resource_manager: Vec<String>,
    /// The bearer token for those resource managers.
    pub resource_manager_token: Option<Token>,
}

#[derive(Clone)]
pub struct Masters {
    name_node: MasterClient<StoreHealth>,
    resource_manager: MasterClient<SchedulerSummary>,
}

impl Masters {
    pub fn new(given: MasterAddresses, dir: &DataDir) -> Self {
        let MasterAddresses { name_node, resource_manager, resource_manager_token: token } = given;
        Self {
            name_node: MasterClient::new(name_node, dir.name_node_urls(), None),
            resource_manager: MasterClient::new(
                resource_manager,
                dir.resource_manager_url(),
                token,
            ),
        }
    }

    pub async fn store(&self) -> StoreReply {
        let (health, problem) = self.name_node.get(STORE_HEALTH).await;
        StoreReply { health, problem }
    }

    pub async fn jobs(&self, all: bool) -> JobsReply {
        let (mut scheduler, problem) = self.resource_manager.get(SCHEDULER_SUMMARY).await;
        scheduler.iter_mut().filter(|_| !all).for_each(|it| it.jobs.truncate(MAX_ROWS));
        JobsReply { scheduler, problem }
    }
}
