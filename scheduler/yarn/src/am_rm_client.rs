//! An application master's client of the resource manager. It retries through an outage.

use std::time::Duration;

use tenantry_rpc::{CallError, Client};

use crate::messages::{AllocateRequest, Ask, FinalStatus, Placement};
use crate::status::Progress;
use crate::{ContainerEnv, calls};

/// As YARN's `AMRMClient`, for one master.
pub struct AmRmClient {
    resource_manager: Client,
    attempt: u32,
}

impl AmRmClient {
    /// How often a master should call [`Self::allocate`].
    pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

    /// For the master in this container.
    pub fn new(env: &ContainerEnv) -> Self {
        let resource_manager = env.client(&env.resource_manager);
        Self { resource_manager, attempt: env.attempt }
    }

    /// Says what the master wants, and returns what is known of that. An error means that it should end.
    pub fn allocate(
        &self,
        asks: Vec<Ask>,
        progress: Progress,
    ) -> Result<Vec<Placement>, CallError> {
        let request = AllocateRequest { attempt: self.attempt, asks, progress, final_status: None };
        let reply = self.resource_manager.call_blocking(calls::ALLOCATE, &request);
        reply.or_else(|why| if why.is_transient() { Ok(Vec::new()) } else { Err(why) })
    }

    /// Ends the application, and so this container too.
    pub fn unregister(
        &self,
        final_status: FinalStatus,
        progress: Progress,
    ) -> Result<(), CallError> {
        let request = AllocateRequest {
            attempt: self.attempt,
            asks: Vec::new(),
            progress,
            final_status: Some(final_status),
        };
        loop {
            match self.resource_manager.call_blocking(calls::ALLOCATE, &request) {
                Err(why) if why.is_transient() => std::thread::sleep(Self::HEARTBEAT_INTERVAL),
                reply => return reply.map(drop),
            }
        }
    }
}
