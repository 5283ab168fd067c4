//! The calls of the resource manager and of the node managers. Each is safe to repeat.

use crate::messages::{AllocateRequest, Drain, MAX_MESSAGE_BYTES, Placement, Submission};
use crate::status::{Overview, Status};
use crate::{ApplicationId, JobToken, Signed};

tenantry_rpc::methods! { json, MAX_MESSAGE_BYTES;
    /// An ID for an application that is about to be submitted.
    NEW_ID = "/tenantry.v1.ResourceManager/NewId": () => ApplicationId,
    /// The workflow that a user's applications are below, unless they name another.
    DEFAULT_WORKFLOW = "/tenantry.v1.ResourceManager/GetDefaultWorkflow": String => String,
    /// Once this returns, the application outlasts a restart.
    SUBMIT = "/tenantry.v1.ResourceManager/Submit": Submission => (),
    /// All applications that are remembered, the oldest first.
    LIST = "/tenantry.v1.ResourceManager/List": () => Vec<Status>,
    /// One application.
    STATUS = "/tenantry.v1.ResourceManager/GetStatus": ApplicationId => Status,
    /// Begins to end an application.
    KILL = "/tenantry.v1.ResourceManager/Kill": ApplicationId => Status,
    /// An application's job token.
    JOB_TOKEN = "/tenantry.v1.ResourceManager/GetJobToken": ApplicationId => JobToken,
    /// The nodes and the queues.
    OVERVIEW = "/tenantry.v1.ResourceManager/GetOverview": () => Overview,
    /// Stops placing new containers on a host, or resumes that.
    DRAIN = "/tenantry.v1.ResourceManager/Drain": Drain => (),
    /// The heartbeat of the master whose job token it bears.
    ALLOCATE = "/tenantry.v1.ResourceManager/Allocate": AllocateRequest => Vec<Placement>,
    /// A node's [`Heartbeat`](crate::messages::Heartbeat), and its response.
    HEARTBEAT = "/tenantry.v1.ResourceManager/Heartbeat": Signed => Signed,
}

// Each is about the application whose job token it bears.
tenantry_rpc::methods! { json, 64;
    /// Waits until a task may spill so many bytes.
    SPILL = "/tenantry.v1.NodeManager/Spill": u64 => (),
    /// Waits until a reducer may read so many bytes of a map's output from this node's disk.
    LOCAL_SHUFFLE = "/tenantry.v1.NodeManager/LocalShuffle": u64 => (),
    /// The names and the sizes of its logs.
    LIST_LOGS = "/tenantry.v1.NodeManager/ListLogs": () => Vec<(String, u64)>,
}
