//! One attempt at a map or a reduce, as a process.

mod board;
mod output;
mod reporter;
mod shuffle;
mod tally;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tenantry_yarn::{Client, Surroundings};

use self::board::Board;
use self::reporter::Reporter;
pub use self::tally::{FIGURES, Figure, MAX_COUNTERS, Tally};
use crate::definition::{Define, Definition, Sink, Stage};
use crate::protocol::{Assignment, Description};
use crate::settings::Tuning;
use crate::sort::{self, Disk};
use crate::{Input, Records, Split};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// What a task's threads share.
pub struct Context<'a> {
    pub assignment: Assignment,
    pub description: Description,
    pub definition: &'a Definition,
    pub here: Surroundings,
    pub tally: Tally,
    pub tuning: Tuning,
    /// For this host's node manager.
    node: Client,
    board: Board,
}

/// The master hears of a failure from the task itself, so that is no failure of this.
pub fn run(assignment: &str, define: Define) -> Result<()> {
    let (description, here) = (Description::read()?, Surroundings::find()?);
    let context = Context {
        assignment: serde_json::from_str(assignment)?,
        definition: &define(&description.settings)?,
        tuning: Tuning::of(&description.settings)?,
        node: here.client(&here.node),
        tally: Tally::default(),
        board: Board::default(),
        description,
        here,
    };
    Reporter::new(&context).accompany(|| {
        let work = || match &context.assignment.split {
            Some(split) => context.map(split),
            None => context.reduce(),
        };
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(anyhow!("it panicked: {}", message.unwrap_or("see its log")))
        })
    })
}

impl Context<'_> {
    fn map(&self, split: &Split) -> Result<()> {
        let (Definition { plan, logic }, attempt) = (self.definition, self.assignment.attempt);
        let input = Input {
            split: split.clone(),
            store: self.here.store(),
            fetched: self.tally.fetched.clone(),
        };
        let mut records = plan.input.open(&input)?;
        let produce = |sink: &mut dyn Sink| self.pass(Stage::Map, &mut *records, sink);
        if self.tuning.reduces == 0 {
            return output::write_part(self, produce);
        }
        let combine = |records: &mut dyn Records, sink: &mut dyn Sink| {
            self.pass(Stage::Combine, records, sink)
        };
        let disk = Disk {
            folder: self.here.shared.clone(),
            permit: &|bytes| self.await_leave_to_spill(bytes),
        };
        let combine = logic.combines().then_some(&combine as _);
        let (run, spills) =
            sort::sort(attempt.task, (plan, &self.tuning, &disk), combine, produce)?;
        self.tally.add(Figure::Spills, spills as u64);
        run.keep_as(&self.here.shared.join(attempt.to_string()))
    }

    fn reduce(&self) -> Result<()> {
        let disk = Disk { folder: ".".into(), permit: &|bytes| self.await_leave_to_spill(bytes) };
        shuffle::gather(self, &disk, |records| {
            output::write_part(self, |sink| self.pass(Stage::Reduce, records, sink))
        })
    }

    /// Runs one of the job's functions, and counts what goes in and out.
    fn pass(&self, stage: Stage, records: &mut dyn Records, sink: &mut dyn Sink) -> Result<()> {
        let (read, written) = match stage {
            Stage::Map => {
                ((Figure::MapInput, None), (Figure::MapOutput, Some(Figure::MapOutputBytes)))
            }
            Stage::Combine => ((Figure::CombineInput, None), (Figure::CombineOutput, None)),
            Stage::Reduce => (
                (Figure::ReduceInput, Some(Figure::ReduceInputBytes)),
                (Figure::ReduceOutput, None),
            ),
        };
        self.definition.logic.run(
            stage,
            self,
            &mut self.tally.reading(records, read),
            &mut self.tally.writing(sink, written),
        )
    }

    /// Passes the node manager's control point `jobs.spill`. Without an answer, there is no limit.
    fn await_leave_to_spill(&self, bytes: usize) -> Result<()> {
        let route = format!("spills/{}", self.here.application);
        while self.node.post::<()>(&route, &bytes).is_err_and(|why| why.is_busy()) {
            self.tally.add(Figure::Stirrings, 1);
            std::thread::sleep(ASK_AGAIN_AFTER);
        }
        self.tally.add(Figure::SpilledBytes, bytes as u64);
        Ok(())
    }
}
