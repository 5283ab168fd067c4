//! One attempt at a map or a reduce, as a process.

mod counters;
mod definition;
mod output;
mod reporter;
mod shuffle;
mod shuffle_scheduler;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tenantry_rpc::{CallError, Client, Method};
use tenantry_yarn::{ContainerEnv, calls};

pub use self::counters::{FRAMEWORK_GROUP, MAX_COUNTERS, TaskCounter, TaskCounters};
pub use self::definition::{Define, Definition, Stage, StageRunner};
use self::reporter::Reporter;
use self::shuffle_scheduler::ShuffleScheduler;
use crate::config::JobConfig;
use crate::format::Sink;
use crate::protocol::{Assignment, Description};
use crate::sort::{self, Disk};
use crate::{Input, Records, Split};

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// What a task's threads share.
pub struct Context<'a> {
    pub assignment: Assignment,
    pub description: Description,
    pub definition: &'a Definition,
    pub env: ContainerEnv,
    pub counters: TaskCounters,
    pub config: JobConfig,
    /// For this host's node manager.
    node: Client,
    scheduler: ShuffleScheduler,
}

/// A task reports its own failure to the master, so that is not an error here.
pub fn run(assignment: &str, define: Define) -> Result<()> {
    let (description, env) = (Description::read()?, ContainerEnv::from_env()?);
    let context = Context {
        assignment: serde_json::from_str(assignment)?,
        definition: &define(&description.settings)?,
        config: JobConfig::of(&description.settings)?,
        node: env.client(&env.node),
        counters: TaskCounters::default(),
        scheduler: ShuffleScheduler::default(),
        description,
        env,
    };
    Reporter::new(&context).report_while(|| {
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

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

impl Context<'_> {
    fn map(&self, split: &Split) -> Result<()> {
        let (Definition { plan, logic }, attempt) = (self.definition, self.assignment.attempt);
        let input = Input {
            split: split.clone(),
            store: self.env.store(),
            fetched: self.counters.fetched.clone(),
        };
        let mut records = plan.input.open(&input)?;
        let produce = |sink: &mut dyn Sink| self.run_stage(Stage::Map, &mut *records, sink);
        if self.config.reduces == 0 {
            return output::write_part(self, produce);
        }
        let combine = |records: &mut dyn Records, sink: &mut dyn Sink| {
            self.run_stage(Stage::Combine, records, sink)
        };
        let disk =
            Disk { folder: self.env.shared.clone(), permit: &|bytes| self.throttle_spill(bytes) };
        let combine = logic.combines().then_some(&combine as _);
        let (run, spills) =
            sort::sort(attempt.task, (plan, &self.config, &disk), combine, produce)?;
        self.counters.add(TaskCounter::Spills, spills as u64);
        run.keep_as(&self.env.shared.join(attempt.to_string()))
    }

    fn reduce(&self) -> Result<()> {
        let disk = Disk { folder: ".".into(), permit: &|bytes| self.throttle_spill(bytes) };
        shuffle::gather(self, &disk, |records| {
            output::write_part(self, |sink| self.run_stage(Stage::Reduce, records, sink))
        })
    }

    /// Runs one of the job's functions, and counts what goes in and out.
    fn run_stage(
        &self,
        stage: Stage,
        records: &mut dyn Records,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let (read, written) = match stage {
            Stage::Map => (TaskCounter::MapInput, TaskCounter::MapOutput),
            Stage::Combine => (TaskCounter::CombineInput, TaskCounter::CombineOutput),
            Stage::Reduce => (TaskCounter::ReduceInput, TaskCounter::ReduceOutput),
        };
        self.definition.logic.run(
            stage,
            self,
            &mut self.counters.reading(records, read),
            &mut self.counters.writing(sink, written),
        )
    }

    fn throttle_spill(&self, bytes: usize) {
        self.pass(calls::SPILL, bytes);
        self.counters.add(TaskCounter::SpilledBytes, bytes as u64);
    }

    /// Passes one of the node manager's control points. Without an answer, there is no limit.
    fn pass(&self, point: Method<u64, ()>, bytes: usize) {
        self.retry_while_busy(|| self.node.call_blocking(point, &(bytes as u64))).ok();
    }

    /// A node is busy while the job is over a limit. That wait does not count towards the task's timeout.
    fn retry_while_busy<T>(&self, call: impl Fn() -> Result<T, CallError>) -> Result<T, CallError> {
        loop {
            self.counters.add(TaskCounter::KeepAlive, 1);
            match call() {
                Err(why) if why.is_busy() => std::thread::sleep(RETRY_DELAY),
                reply => return reply,
            }
        }
    }
}
