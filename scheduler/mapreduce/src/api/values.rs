//! Sorted records, a group at a time.

use std::marker::PhantomData;

use anyhow::Result;

use super::{Datum, Job};
use crate::Records;

type Test<'a> = &'a dyn Fn(&[u8], &[u8]) -> bool;

/// The values of one group, which are read as they are asked for. If reading fails they end early,
/// and the task fails whatever the job makes of that.
pub struct Values<'a, J> {
    input: &'a mut dyn Records,
    is_one_group: Test<'a>,
    /// The key of the value that was handed out last, or of the first.
    key: Vec<u8>,
    /// The record that has been read and not handed out, if `is_ahead`.
    next: (Vec<u8>, Vec<u8>),
    is_ahead: bool,
    is_in_group: bool,
    failure: Option<anyhow::Error>,
    job: PhantomData<J>,
}

impl<'a, J: Job> Values<'a, J> {
    /// Calls `handle` for each group, with its first key.
    pub(super) fn each_group(
        input: &'a mut dyn Records,
        is_one_group: Test<'a>,
        mut handle: impl FnMut(J::Key, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let (key, next, job) = Default::default();
        let mut values = Self {
            input,
            is_one_group,
            key,
            next,
            is_ahead: false,
            is_in_group: false,
            failure: None,
            job,
        };
        values.read_ahead()?;
        while values.is_ahead {
            values.key.clone_from(&values.next.0);
            values.is_in_group = true;
            let handled = handle(values.key()?, &mut values);
            values.failure.take().map_or(handled, Err)?;
            while values.is_in_group {
                values.advance()?;
            }
        }
        Ok(())
    }

    /// The key of the value that came last. Within a group, keys differ if the plan groups more
    /// coarsely than it sorts.
    pub fn key(&self) -> Result<J::Key> {
        Datum::decode(&self.key)
    }

    fn advance(&mut self) -> Result<()> {
        std::mem::swap(&mut self.key, &mut self.next.0);
        self.is_in_group = false;
        self.read_ahead()?;
        self.is_in_group = self.is_ahead && (self.is_one_group)(&self.key, &self.next.0);
        Ok(())
    }

    fn read_ahead(&mut self) -> Result<()> {
        let record = self.input.next()?;
        self.is_ahead = record.is_some();
        let (key, value) = record.unwrap_or_default();
        key.clone_into(&mut self.next.0);
        value.clone_into(&mut self.next.1);
        Ok(())
    }
}

impl<J: Job> Iterator for Values<'_, J> {
    type Item = J::Value;

    fn next(&mut self) -> Option<J::Value> {
        if !self.is_in_group || self.failure.is_some() {
            return None;
        }
        let value = Datum::decode(&self.next.1).and_then(|value| self.advance().map(|()| value));
        value.map_err(|why| self.failure = Some(why)).ok()
    }
}
