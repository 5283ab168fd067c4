//! Jobs that are written in Rust.

mod datum;
mod values;

use std::marker::PhantomData;

use anyhow::Result;

pub use self::datum::Datum;
pub use self::values::Values;
use crate::format::Sink;
use crate::task::{Context, Definition, Stage, StageRunner};
use crate::{Plan, Records, Settings};

/// The functions of a job. Each task works on a clone, which may keep state from record to record.
pub trait Job: Clone + Sync + 'static {
    /// What the map's output is sorted by.
    type Key: Datum;
    /// What goes with a key.
    type Value: Datum;

    /// Whether [`Self::combine`] is worth calling.
    const COMBINES: bool = false;

    /// Its formats, partitioner and order.
    fn plan(&self, _settings: &Settings) -> Result<Plan> {
        Ok(Plan::default())
    }

    /// Handles one record of the input. In text, the value is a line.
    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Emitter<Self>) -> Result<()>;

    /// Is called after a split's last record.
    fn end_map(&mut self, _out: &mut Emitter<Self>) -> Result<()> {
        Ok(())
    }

    /// Shrinks some of one key's values before they are stored. It must keep the key, and may be
    /// called on its own output.
    fn combine(
        &mut self,
        key: Self::Key,
        values: &mut Values<Self>,
        out: &mut Emitter<Self>,
    ) -> Result<()> {
        for value in values {
            out.emit(&key, &value)?;
        }
        Ok(())
    }

    /// Handles all the values of a key.
    fn reduce(&mut self, key: Self::Key, values: &mut Values<Self>, out: &mut Output)
    -> Result<()>;
}

/// Where a reducer's records go, and any task's counts.
pub struct Output<'a> {
    sink: &'a mut dyn Sink,
    context: &'a Context<'a>,
}

impl Output<'_> {
    /// Hands a record to the output format.
    pub fn write(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.sink.put(key.as_ref(), value.as_ref())
    }

    /// Adds to a counter, of which a job may have 1,000. Only attempts that succeed count.
    pub fn count(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        self.context.counters.count(group, name, amount)
    }

    /// Says what the task is doing, and that it is alive.
    pub fn set_status(&self, status: &str) {
        self.context.counters.set_status(status);
    }

    /// In a map, the URL of the file that is being read.
    pub fn file(&self) -> Option<&str> {
        self.context.assignment.split.as_ref()?.file.as_deref()
    }
}

/// Where a map's or a combiner's records go. In a job with no reducer, their encodings are the output.
#[derive(derive_more::Deref)]
pub struct Emitter<'a, J> {
    #[deref]
    output: Output<'a>,
    bytes: Vec<u8>,
    job: PhantomData<J>,
}

impl<J: Job> Emitter<'_, J> {
    /// Passes one record on.
    pub fn emit(&mut self, key: &J::Key, value: &J::Value) -> Result<()> {
        self.bytes.clear();
        key.encode(&mut self.bytes);
        let key_length = self.bytes.len();
        value.encode(&mut self.bytes);
        self.output.write(&self.bytes[..key_length], &self.bytes[key_length..])
    }
}

struct Typed<J>(J);

impl<J: Job> StageRunner for Typed<J> {
    fn run(
        &self,
        stage: Stage,
        context: &Context,
        input: &mut dyn Records,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let (mut job, plan) = (self.0.clone(), &context.definition.plan);
        let mut out =
            Emitter { output: Output { sink, context }, bytes: Vec::new(), job: PhantomData };
        match stage {
            Stage::Map => {
                while let Some((key, value)) = input.next()? {
                    job.map(key, value, &mut out)?;
                }
                job.end_map(&mut out)
            }
            Stage::Combine => {
                Values::each_group(input, &|a, b| plan.compare(a, b).is_eq(), |key, values| {
                    job.combine(key, values, &mut out)
                })
            }
            Stage::Reduce => {
                Values::each_group(input, &|a, b| plan.is_one_group(a, b), |key, values| {
                    job.reduce(key, values, &mut out.output)
                })
            }
        }
    }

    fn combines(&self) -> bool {
        J::COMBINES
    }
}

pub(crate) fn define(job: impl Job, settings: &Settings) -> Result<Definition> {
    Ok(Definition { plan: job.plan(settings)?, logic: Box::new(Typed(job)) })
}
