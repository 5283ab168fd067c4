//! A job as the engine sees it, whether it is typed or streams: functions over bytes.

use anyhow::Result;

use super::Context;
use crate::format::Sink;
use crate::{Plan, Records, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Map,
    Combine,
    Reduce,
}

pub trait StageRunner: Sync {
    /// Handles all of a split, of a partition of a spill, or of a reducer's share.
    fn run(
        &self,
        stage: Stage,
        context: &Context,
        input: &mut dyn Records,
        output: &mut dyn Sink,
    ) -> Result<()>;
    fn combines(&self) -> bool;
}

pub struct Definition {
    pub plan: Plan,
    pub logic: Box<dyn StageRunner>,
}

/// Gives the same definition to the submitter and in each container.
pub type Define<'a> = &'a dyn Fn(&Settings) -> Result<Definition>;
