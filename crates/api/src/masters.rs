//! What the controller asks the other masters, for its API and its dashboard.

use crate::v1::{SchedulerSummary, StoreHealth};

tenantry_rpc::methods! { protobuf, 0;
    /// At the name node's HTTP port.
    STORE_HEALTH = "/tenantry.v1.NameNode/GetHealth": () => StoreHealth,
    /// The nodes, and the jobs that matter most.
    SCHEDULER_SUMMARY = "/tenantry.v1.ResourceManager/GetSummary": () => SchedulerSummary,
}
