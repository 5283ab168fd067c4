//! A master's side of its talk with the resource manager, which may be away for a while.

use std::time::Duration;

use crate::messages::{Ask, Placement, Verdict, Wishes};
use crate::status::Progress;
use crate::{ApplicationId, CallError, Client, Surroundings};

/// Speaks for one master.
pub struct Liaison {
    resource_manager: Client,
    application: ApplicationId,
    attempt: u32,
}

impl Liaison {
    /// How often a master should call [`Self::exchange`].
    pub const PACE: Duration = Duration::from_millis(100);

    /// For the master in this container.
    pub fn new(here: &Surroundings) -> Self {
        let resource_manager = here.client(&here.resource_manager);
        Self { resource_manager, application: here.application, attempt: here.attempt }
    }

    /// Says what the master wants, and returns what is known of that. An error means that it should end.
    pub fn exchange(
        &self,
        asks: Vec<Ask>,
        progress: Progress,
    ) -> Result<Vec<Placement>, CallError> {
        let wishes = Wishes { attempt: self.attempt, asks, progress, verdict: None };
        let reply = self.resource_manager.wish(self.application, &wishes);
        reply.or_else(|why| if why.is_passing() { Ok(Vec::new()) } else { Err(why) })
    }

    /// Ends the application, and so this container too.
    pub fn conclude(&self, verdict: Verdict, progress: Progress) -> Result<(), CallError> {
        let wishes =
            Wishes { attempt: self.attempt, asks: Vec::new(), progress, verdict: Some(verdict) };
        loop {
            match self.resource_manager.wish(self.application, &wishes) {
                Err(why) if why.is_passing() => std::thread::sleep(Self::PACE),
                reply => return reply.map(drop),
            }
        }
    }
}
